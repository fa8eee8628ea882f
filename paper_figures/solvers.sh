#!/usr/bin/env bash
# Makes the solver comparison in this folder, and runs its notebook:  solvers.sh TABLES [FLAG...]
# TABLES is a folder of tables, and the flags go to every step. It needs CSDP, SDPA, CVXOPT, the
# `notebooks` extra and the paper's data. Run it again to resume; nothing here changes till the end.
set -euo pipefail
tables=$(realpath "${1:?name a folder of tables}")
shift
flags=("$@")
cd "$(dirname "$0")/.."
runs=benchmark_results/published
outside=(scs clarabel csdp sdpa cvxopt)

step() {
    OMP_NUM_THREADS=1 python -m lmnn_sdp benchmark --output $runs --time-limit 10 --jobs 2 \
        "$@" "${flags[@]}" >/dev/null
}

step --tier small --data "$tables" --programs lmnn --solvers auto subgradient "${outside[@]}"
step --tier medium --programs lmnn --solvers auto subgradient "${outside[@]}"
step --tier small --solvers auto scs clarabel
# The shortest times are the least certain.
step --tier small --data "$tables" --programs lmnn --solvers auto --repeats 3

cp $runs/solvers.* $runs/solvers_{profile,gap}.png paper_figures/
jupyter execute --inplace notebooks/6_solvers.ipynb
cat paper_figures/solvers.md
