# What the trials of installed copies share.
export FERRY_NCCL=off FERRY_NATIVE=off PIP_DISABLE_PIP_VERSION_CHECK=1

# says TEXT COMMAND...: it must succeed, and print that. `refuses` is the same, but it must fail.
says() { outcome 0 "$@"; }
refuses() { outcome 1 "$@"; }
outcome() {
  local output failed=0
  output=$(timeout -k 5 100 "${@:3}" 2>&1) || failed=1
  [[ $failed == "$1" && $output == *"$2"* ]] && return
  printf 'Expected "%s" from: %s\n%s\n' "$2" "${*:3}" "$output" >&2
  return 1
}

simulator_in() { echo "LD_LIBRARY_PATH=$1/lib/ferry-simulator${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"; }
