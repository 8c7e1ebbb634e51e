# shellcheck shell=bash disable=SC2154
# PostgreSQL for the fault runs: the usual single server, on the port that they choose.
# shellcheck source=scripts/services/postgres.sh
source "$scripts/services/postgres.sh"
ports=(client)
sql_port=$(sed -n 's/^client_port=//p' "$dir/ports")
