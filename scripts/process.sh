# shellcheck shell=bash
# Starts and stops the processes of the service in $dir, for services.sh.
#
# $dir/pids has a line "PID BIRTH" for each. A pid alone may since have gone to
# another process, so nothing is signalled unless its birth matches too.

# birth PID prints the boot ID and start time, and fails if PID has ended.
birth() {
	local stat fields
	{ read -r stat <"/proc/$1/stat"; } 2>/dev/null || return 1
	read -ra fields <<<"${stat##*) }"
	# A zombie holds its ports and files until its last thread is gone.
	[[ ${fields[0]} != Z || ${fields[17]} -gt 1 ]] || return 1
	echo "$(</proc/sys/kernel/random/boot_id)/${fields[19]}"
}

# alive PID BIRTH
alive() { [[ $(birth "$1") == "$2" ]]; }

all_alive() {
	local pid born
	[[ -s $dir/pids ]] || return 1
	while read -r pid born; do alive "$pid" "$born" || return 1; done <"$dir/pids"
}

# spawn COMMAND... records a process and detaches it. The process records
# itself first, so an interrupt cannot leave it running unrecorded.
spawn() {
	local pid
	(
		pid=$BASHPID
		echo "$pid $(birth "$pid")" >>"$dir/pids"
		cd "$dir" && exec setsid "$@" 9>&-
	) </dev/null >>"$dir/log" 2>&1 &
	pid=$!
	until grep -qs "^$pid " "$dir/pids"; do
		[[ -e /proc/$pid ]] || return 1
		sleep 0.01
	done
}

# family PID prints "PID BIRTH" for it and its descendants. A process group
# would not do: Erlang's and PostgreSQL's children each leave it.
family() {
	local born child
	born=$(birth "$1") || return 0
	echo "$1 $born"
	for child in $(grep -ls "^PPid:[[:space:]]*$1\$" /proc/[0-9]*/status | cut -d/ -f3); do
		family "$child"
	done
}

# await_end PID BIRTH
await_end() {
	local deadline=$((SECONDS + stop_seconds))
	while alive "$1" "$2"; do
		((SECONDS < deadline)) || return 1
		sleep 0.05
	done
}

# stop SIGNAL PID BIRTH signals a process, waits, and kills what is left of its family.
stop() {
	local members pid born
	alive "$2" "$3" || return 0
	members=$(family "$2")
	if [[ $1 != KILL ]]; then
		kill "-$1" "$2" 2>/dev/null || true
		await_end "$2" "$3" || say "still running after $stop_seconds s; killing it"
	fi
	[[ -n $members ]] || return 0
	while read -r pid born; do
		if alive "$pid" "$born"; then kill -KILL "$pid" 2>/dev/null || true; fi
	done <<<"$members"
	while read -r pid born; do
		await_end "$pid" "$born" || { say "cannot end process $pid" && return 1; }
	done <<<"$members"
}

# stop_all SIGNAL stops the recorded processes, last started first.
stop_all() {
	local pid born
	[[ -e $dir/pids ]] || return 0
	while read -r pid born; do stop "$1" "$pid" "$born"; done < <(tac "$dir/pids")
	rm "$dir/pids"
}
