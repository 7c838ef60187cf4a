#!/usr/bin/env bash
# Runs a command on a Ray cluster of this machine and some SSH hosts, which ends with it:
#   deploy/ssh.sh THIS_MACHINES_IP:6379 "host1 host2" oarlock train -m JOB.yaml --workers 3 --threads 8
# Every host needs `ray` on its PATH, the same Oarlock, and the same ~/.ray/auth_token (ray get-auth-token --generate).
set -euo pipefail
address=$1
read -ra hosts <<<"$2"
shift 2
sessions=()
trap 'kill "${sessions[@]}" 2>/dev/null || true' EXIT
for host in "${hosts[@]}"; do
  # With a terminal, the end of the session ends the node. A node waits for its head.
  ssh -tt -- "$host" RAY_AUTH_MODE=token ray start --block --address="$(printf %q "$address")" </dev/null >&2 &
  sessions+=($!)
done
"$(dirname "$0")/with-head.sh" "$address" "$@"
