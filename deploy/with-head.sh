#!/usr/bin/env bash
# with-head.sh ADDRESS COMMAND...: runs COMMAND beside a Ray head at ADDRESS, which ends with it.
set -euo pipefail
address=$1
shift
export RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:1/
ray start --head --block --node-ip-address="${address%:*}" --port="${address##*:}" --include-dashboard=false >&2 &
head=$!
trap 'kill $head; wait $head || true' EXIT
until ray health-check --address="$address" 2>/dev/null; do
  kill -0 $head
  sleep 1
done
RAY_ADDRESS=$address "$@"
