#!/usr/bin/env bash
# Installs Millrace as a stranger would, outside the checkout, and runs it: the
# library from a git URL, and the command from the Linux archive.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
module=$(go -C "$root" list -m)
work=$(mktemp -d)
started=()
cleanup() {
	((${#started[@]} == 0)) || kill "${started[@]}" 2>/dev/null || true
	wait
	rm -rf "$work"
}
trap cleanup EXIT
export CGO_ENABLED=0 GOWORK=off
unset MILLRACE_CONFIG

# await TEXT FILE waits for a line of the file to have the text.
await() {
	for _ in {1..600}; do
		grep -qsF -- "$1" "$2" && return
		sleep 0.1
	done
	echo "$2 never said: $1" >&2
	tail ./*.log >&2
	return 1
}

# readme LANGUAGE prints the README's first block in that language.
readme() { awk -v open='```'"$1" 'inside && /^```/ { exit } inside; $0 == open { inside = 1 }' "$root/README.md"; }

echo "The library, from a git URL"
# A repository of its own, so that uncommitted work is checked too.
git init --quiet --bare "$work/millrace.git"
snapshot=(git -C "$root" --git-dir "$work/millrace.git" --work-tree "$root")
"${snapshot[@]}" add .
"${snapshot[@]}" -c user.name=check -c user.email= -c commit.gpgsign=false commit --quiet --message Snapshot

mkdir "$work/mailer"
cd "$work/mailer"
readme go >main.go
readme yaml >millrace.yaml
go mod init mailer 2>/dev/null
GOPRIVATE=$module GIT_ALLOW_PROTOCOL=file GIT_CONFIG_COUNT=1 \
	GIT_CONFIG_KEY_0="url.file://$work/millrace.git.insteadOf" GIT_CONFIG_VALUE_0="https://$module" \
	go get "$module@$("${snapshot[@]}" rev-parse HEAD)" . 2>get.log || { cat get.log >&2 && exit 1; }
go build -o mailer .
./mailer >mailer.log 2>&1 &
started+=($!)
await "mailing a receipt for 42" mailer.log
cat mailer.log

echo "The command, from the archive"
VERSION=check DIST=$work/dist TRIMPATH=false PLATFORMS=linux/$(go env GOHOSTARCH) "$root/scripts/dist.sh" >/dev/null
(cd "$work/dist" && sha256sum --check --quiet SHA256SUMS)
mkdir "$work/shop"
cd "$work/shop"
tar -xzf "$work"/dist/*.tar.gz --strip-components 1
./millrace version | tee version.log
await "millrace check " version.log
./millrace init
./millrace check >/dev/null

go build -o receiver "$root/scripts/testdata/receiver.go"
./receiver >receiver.log &
started+=($!)
await http:// receiver.log
cat >millrace.yaml <<YAML
engines:
  main: {url: "sqlite:bus.db"}
serve: {listen: "127.0.0.1:0"}
subscriptions:
  mailer/on-order:
    messages: [order.placed]
    deliver: {url: "$(head -n 1 receiver.log)", secret: check}
    retry: {attempts: 2, initial: 10ms}
YAML

# The receiver refuses twice, so the order is retried, poisoned, and handled on its replay.
./millrace publish order.placed '{"id":42}'
./millrace serve 2>serve.log &
daemon=$!
started+=("$daemon")
await "refused attempt 2" receiver.log
for _ in {1..600}; do
	./millrace poison list mailer/on-order --json >poison.log
	[[ -s poison.log ]] && break
	sleep 0.1
done
./millrace poison replay mailer/on-order --all
await 'handled {"id":42}' receiver.log
kill "$daemon"
wait "$daemon"
unset 'started[2]'
./millrace status --json >status.log
await '"backlog":0,"waiting":0,"poison":0' status.log
tail -n +2 receiver.log
echo "Both installs work"
