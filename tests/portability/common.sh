# What the slow trials share. Each runs through its make target, and works in a folder outside the checkout.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
kept=$root/build/portability # downloads and builds, for the next run
source "$root/tests/install/checks.sh"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset PYTHONPATH
export PYTHONDONTWRITEBYTECODE=1 OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 \
  OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe

# As in tests/CMakeLists.txt.
small=(FERRY_EAGER_LIMIT=1k FERRY_IPC_THRESHOLD=4k FERRY_IPC_THRESHOLD_SAME_GPU=16k FERRY_PINNED_THRESHOLD=8k
  FERRY_COLLECTIVE_THRESHOLD=1k FERRY_CHUNK_SIZE=4k FERRY_PINNED_POOL=1m FERRY_DEVICE_POOL=1m)

environment() { "$root/scripts/conda-environment" "$kept/$1" "${@:2}"; }

# quick_build NAME OPTION...: configures and builds into $kept/NAME, with warnings as errors.
quick_build() {
  cmake --log-level=WARNING -S "$root" --preset release -B "$kept/$1" -DFERRY_QUICK=ON -DFERRY_WERROR=ON \
    -DFERRY_HIP_ARCHITECTURES= "${@:2}" >/dev/null
  cmake --build "$kept/$1" ${TARGETS:+--target $TARGETS} -- -k 0
}

# python_jobs PREFIX ABI LAUNCHER TREE: with `import ferry` alone, and under `ferry run`.
python_jobs() {
  says right "$3" -n 2 env "$(simulator_in "$4")" "$1/bin/python" "$root/tests/install/job.py" "$2"
  says right "$3" -n 2 "$1/bin/ferry" run --simulate "$1/bin/python" "$root/tests/install/job.py" "$2"
  says eager "$3" -n 2 "$1/bin/ferry" bench --simulate latency -m 8:8 -i 2
}
