#!/bin/sh
# two_hosts.sh ABI LAUNCHER COMMAND...: runs COMMAND on two hosts of one rank each, over TCP. The
# hosts are network namespaces, which exist only inside this script. Exits with 77 if it can make none.
set -eu
if [ "$1" != inside ]; then
  unshare --map-root-user --net --uts --mount sh -c 'mount -t sysfs sysfs /sys && ip link add type veth' || exit 77
  exec unshare --map-root-user --net --uts --mount "$0" inside "$@"
fi
abi=$2 launcher=$3
shift 3
folder=$(mktemp -d)
show_own_network="mount -t sysfs sysfs /sys" # UCX looks for interfaces there
unshare --net --uts --mount sh -c "hostname second && $show_own_network && touch $folder/ready && exec sleep 300" >/dev/null 2>&1 &
second=$!
trap 'kill $second; rm -r "$folder"' EXIT
until [ -e "$folder/ready" ]; do sleep 0.05; done
hostname first
$show_own_network
ip link add name near type veth peer name far netns $second
ip address add 10.9.0.1/24 dev near
ip link set near up
ip link set lo up
nsenter -t $second --net sh -c 'ip address add 10.9.0.2/24 dev far && ip link set far up && ip link set lo up'
is_up='ip link show | grep -q "state UP"'
until sh -c "$is_up" && nsenter -t $second --net sh -c "$is_up"; do sleep 0.05; done

# What the launcher uses in place of ssh.
cat >"$folder/agent" <<END
#!/bin/sh
shift
exec nsenter -t $second --net --uts --mount sh -c "\$*"
END
chmod +x "$folder/agent"
if [ "$abi" = openmpi ]; then
  "$launcher" 2 --host 10.9.0.1,10.9.0.2 --mca plm_rsh_agent "$folder/agent" --mca pml ob1 --mca btl self,tcp "$@"
else
  UCX_TLS=self,tcp "$launcher" 2 -hosts 10.9.0.1,10.9.0.2 -ppn 1 -iface near -launcher rsh -launcher-exec "$folder/agent" "$@"
fi
