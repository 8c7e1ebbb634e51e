# shellcheck shell=bash
# PostgreSQL from conda-forge, with its default durability.
version=18.6
needs=(micromamba openssl)
((EUID)) || needs+=(setpriv)
ports=(sql)
stop_signal=INT # TERM would wait for clients to leave

# shellcheck source=scripts/certificates.sh
source "$scripts/certificates.sh"

fetch() { conda_install "postgresql=$version"; }

# PostgreSQL refuses root, so root runs it as nobody, through the prefix $as.
# Under a folder such as /root, nobody also needs a capability to reach the
# files. The weaker comes first; containers often have only the other.
drop_root() {
	local capability user=(setpriv --reuid nobody --regid "$(id -g nobody)" --clear-groups --no-new-privs)
	chown nobody "$dir/data"
	for capability in -all +dac_read_search +dac_override; do
		as=("${user[@]}")
		[[ $capability == -all ]] ||
			as+=(--securebits +no_setuid_fixup --inh-caps "$capability" --ambient-caps "$capability")
		"${as[@]}" ls "$prog/bin/postgres" "$dir/data" >/dev/null 2>&1 && return
	done
	echo "The user nobody cannot reach $prog or $dir."
	return 1
}

start() {
	make_certificates
	local as=(env)
	[[ -e $dir/initialized ]] || rm -rf "$dir/data"
	mkdir -p "$dir/data"
	cd "$dir"
	((EUID)) || drop_root
	((EUID)) || chown nobody "$dir/certs/server.key"
	if [[ ! -e $dir/initialized ]]; then
		# The superuser gets no password, so it cannot log in.
		"${as[@]}" "$prog/bin/initdb" --pgdata "$dir/data" --username postgres --encoding UTF8 --no-locale \
			--auth-local reject --auth-host scram-sha-256 --no-sync
		"${as[@]}" "$prog/bin/postgres" --single -D "$dir/data" -c exit_on_error=on postgres <<EOF
CREATE ROLE millrace LOGIN CREATEDB PASSWORD '$password' IN ROLE pg_monitor, pg_checkpoint, pg_signal_backend
CREATE DATABASE millrace OWNER millrace
EOF
		touch "$dir/initialized"
	fi
	# Databases named tls_* want TLS and a client certificate.
	cat >"$dir/data/pg_hba.conf" <<EOF
hostssl /^tls_ all 127.0.0.1/32 scram-sha-256 clientcert=verify-full
host    /^tls_ all 127.0.0.1/32 reject
host    all    all 127.0.0.1/32 scram-sha-256
EOF
	# A crash leaves this behind, and ready reads it.
	rm -f "$dir/data/postmaster.pid"
	spawn "${as[@]}" "$prog/bin/postgres" -D "$dir/data" -p "$sql_port" \
		-c listen_addresses=127.0.0.1 -c unix_socket_directories= -c max_connections=400 -c ssl=on \
		-c "ssl_ca_file=$dir/certs/ca.pem" -c "ssl_cert_file=$dir/certs/server.pem" -c "ssl_key_file=$dir/certs/server.key"
}

ready() { grep -q '^ready' "$dir/data/postmaster.pid"; }

variables() {
	echo "MILLRACE_TEST_POSTGRES_URL=postgres://millrace:$password@127.0.0.1:$sql_port/millrace"
	echo "MILLRACE_TEST_POSTGRES_CERTS=$dir/certs"
}
