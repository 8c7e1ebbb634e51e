#!/usr/bin/env bash
# Installs and runs the brokers and databases that the tests use: in user
# space, on loopback, on Linux. Run it with no arguments for the commands.
#
# A service is one file, services/NAME.sh, which sets
#
#   version      part of the install path, so that a change installs afresh
#   needs        an array of the commands that it takes to install or run
#   ports        an array of names; each gets a free port in $NAME_port
#   stop_signal  what asks for a clean stop (default TERM)
#
# and defines
#
#   fetch        installs into $prog
#   start        prepares $dir, which it may find as a crash left it, and calls spawn
#   ready        succeeds once clients can connect
#   variables    prints KEY=VALUE lines, MILLRACE_TEST_<NAME>_URL among them
#
# $password is a random one, kept with the data.
set -euo pipefail

scripts=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd -P)
root=${MILLRACE_SERVICES_DIR:-${scripts%/*}/.services}
programs=${MILLRACE_SERVICES_PROGRAMS:-${scripts%/*}/.services/programs}
definitions=${MILLRACE_SERVICES_FROM:-$scripts/services}
[[ $root == /* ]] || root=$PWD/$root
[[ $programs == /* ]] || programs=$PWD/$programs

readonly unavailable=3 start_seconds=180 stop_seconds=60

# shellcheck source=scripts/process.sh
source "$scripts/process.sh"

usage() {
	cat >&2 <<EOF
Usage: $0 COMMAND

  up [NAME...]    install and start; those already running are left alone
  down [NAME...]  stop cleanly; data and ports are kept for the next start
  restart NAME    down, then up
  kill NAME       end it with SIGKILL, as a crash would; up brings it back
  running NAME    succeed if it is running
  list            print the names: $(list | xargs)

MILLRACE_SERVICES_DIR       data, logs and the env file (default .services)
MILLRACE_SERVICES_PROGRAMS  installed programs (default .services/programs)
MILLRACE_SERVICES_FROM      the services' files (default scripts/services)

Exit status: 0 done, 1 failed, 2 misused, $unavailable a service cannot be installed here.
EOF
	exit 2
}

list() {
	local file
	for file in "$definitions"/*.sh; do basename "$file" .sh; done
}

say() { echo "$name: $*" >&2; }

# fail MESSAGE LOG
fail() {
	say "$1; $2 ends:"
	tail -n 20 "$2" | sed 's/^/    /' >&2
}

# locked FILE COMMAND... Locks nest, and a service inherits none (see spawn).
locked() {
	(
		flock 9
		"${@:2}"
	) 9>"$1"
}

# conda_install SPEC... is for fetch.
conda_install() {
	micromamba create --quiet --yes --prefix "$prog" --override-channels --channel conda-forge "$@"
}

require() {
	local need
	for need; do
		command -v "$need" >/dev/null && continue
		say "cannot run here: install $need and put it on PATH"
		exit $unavailable
	done
}

install_once() {
	[[ ! -e $prog/.installed ]] || return 0
	say "installing $version"
	rm -rf "$prog"
	# As a job, because `set -e` has no effect inside a condition.
	fetch >"$prog.log" 2>&1 &
	if ! wait $!; then
		fail "could not be installed" "$prog.log"
		exit $unavailable
	fi
	touch "$prog/.installed"
}

listening() {
	grep -qsE "^ *[0-9]+: [0-9A-F]+:$(printf %04X "$1") [0-9A-F:]+ 0A " /proc/net/tcp /proc/net/tcp6
}

# Ports come from below the kernel's ephemeral range, so that no outgoing
# connection takes one while its service restarts.
pick_ports() {
	local each port
	for each in "${ports[@]}"; do
		until grep -qs "^${each}_port=" "$dir/ports"; do
			port=$((10000 + RANDOM % 22000))
			listening $port || grep -qs "=$port\$" "$root"/*/ports || echo "${each}_port=$port" >>"$dir/ports"
		done
	done
}

write_env() {
	(umask 077 && { cat "$root"/*/env 2>/dev/null || true; } >"$root/env.new")
	mv "$root/env.new" "$root/env"
}

export_variables() {
	local key value
	(umask 077 && variables | while IFS='=' read -r key value; do
		printf 'export %s=%q\n' "$key" "$value"
	done >"$dir/env")
}

launch() {
	local port
	while IFS='=' read -r _ port; do
		listening "$port" || continue
		say "port $port is taken; free it, or delete $dir/ports to pick new ones"
		return 1
	done <"$dir/ports"
	start >>"$dir/log" 2>&1 &
	if ! wait $!; then
		fail "could not be set up" "$dir/log"
		return 1
	fi
}

await_ready() {
	local deadline=$((SECONDS + start_seconds))
	until ready >/dev/null 2>&1; do
		if ! all_alive || ((SECONDS > deadline)); then
			fail "did not start" "$dir/log"
			return 1
		fi
		sleep 0.2
	done
}

do_up() {
	if ! all_alive; then
		require setsid "${needs[@]}"
		mkdir -p "$programs"
		[[ -e $prog/.installed ]] || locked "$prog.lock" install_once
		locked "$root/lock" pick_ports
		[[ -s $dir/password ]] || (umask 077 && echo "pw$(od -An -N12 -tx1 /dev/urandom | tr -d ' ')" >"$dir/password")
	fi
	# shellcheck source=/dev/null
	source "$dir/ports"
	# shellcheck disable=SC2034 # for the service's file
	password=$(<"$dir/password")
	if ! all_alive; then
		stop_all KILL # what a crash left
		trap 'stop_all KILL' EXIT
		launch
	fi
	await_ready
	trap - EXIT
	export_variables
	say "up ($(xargs <"$dir/ports"))"
}

do_down() {
	if all_alive; then
		stop_all "$stop_signal"
		say down
	else
		stop_all KILL
	fi
	rm -f "$dir/env"
}

do_restart() {
	stop_all "$stop_signal"
	do_up
}

do_kill() {
	stop_all KILL
	say killed
}

# one COMMAND NAME runs in a subshell of its own.
one() {
	name=$2 dir=$root/$2 stop_signal=TERM
	# shellcheck source=/dev/null
	source "$definitions/$name.sh"
	prog=$programs/$name-$version
	[[ -d $dir || $1 == up || $1 == restart ]] || return 0
	require flock
	mkdir -p "$dir"
	locked "$dir/lock" "do_$1"
}

command=${1:-}
shift || usage
case $command in
list) list && exit ;;
up | down) ;;
restart | kill | running) (($# == 1)) || usage ;;
*) usage ;;
esac
# shellcheck disable=SC2046 # names have no spaces
(($#)) || set -- $(list)
for name; do
	list | grep -xF -- "$name" >/dev/null && continue
	say "no such service; there are: $(list | xargs)"
	exit 2
done

if [[ $command == running ]]; then
	dir=$root/$1
	all_alive && [[ -e $dir/env ]]
	exit
fi

workers=()
for name; do
	one "$command" "$name" &
	workers+=($!)
done
status=0
for worker in "${workers[@]}"; do
	wait "$worker" || case $? in
	"$unavailable") ((status)) || status=$unavailable ;;
	*) status=1 ;;
	esac
done
[[ ! -d $root ]] || locked "$root/lock" write_env
exit "$status"
