#!/usr/bin/env bash
# Runs a command with every MILLRACE_TEST_<NAME>_URL set. Each comes from the
# environment, else from a service that `make services-up` left running, else
# from one started for this run alone, which is then stopped and deleted. So
# two runs at once never stop a broker under each other.
set -euo pipefail

(($#)) || { echo "Usage: $0 COMMAND [ARG...]" >&2 && exit 2; }

scripts=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd -P)
services=$scripts/services.sh
shared=${MILLRACE_SERVICES_DIR:-${scripts%/*}/.services}
private=

variable() { echo "MILLRACE_TEST_$1_URL" | tr '[:lower:]' '[:upper:]'; }
named() { [[ -n $(printenv "$(variable "$1")") ]]; }

cleanup() {
	trap '' INT TERM HUP
	[[ -z $private ]] || { MILLRACE_SERVICES_DIR=$private "$services" down && rm -rf "$private"; }
}
# Bash runs these once the command in the foreground has ended.
trap cleanup EXIT
trap 'exit 129' HUP
trap 'exit 130' INT
trap 'exit 143' TERM

wanted=()
for name in $("$services" list); do
	if named "$name"; then
		continue
	elif "$services" running "$name"; then
		# shellcheck source=/dev/null
		source "$shared/$name/env"
	else
		wanted+=("$name")
	fi
done

missing=()
if ((${#wanted[@]})); then
	mkdir -p "$shared"
	private=$(mktemp -d "$(cd "$shared" && pwd -P)/run.XXXXXX")
	chmod a+x "$private" # PostgreSQL may run as another user
	# Status 3 is "cannot be installed here". One that is installed and does not start is a failure.
	MILLRACE_SERVICES_DIR=$private "$services" up "${wanted[@]}" || (($? == 3))
	# shellcheck source=/dev/null
	source "$private/env"
	for name in "${wanted[@]}"; do named "$name" || missing+=("$name"); done
fi

status=0
"$@" || status=$?

cleanup
private=
if ((${#missing[@]})); then
	printf '\nNOT TESTED: %s. To include them:\n' "${missing[*]}"
	for name in "${missing[@]}"; do
		# shellcheck source=/dev/null disable=SC2154
		needs=$(source "$scripts/services/$name.sh" && echo "${needs[*]}")
		echo "  $name: set $(variable "$name") to a running one, or install ${needs// / and } (Linux) and run \`make services-up\`"
	done
	if [[ ${CI:-} == true ]]; then
		echo "With CI=true, that is a failure."
		((status)) || status=1
	fi
fi >&2
exit "$status"
