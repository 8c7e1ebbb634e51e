# shellcheck shell=bash
# MySQL from conda-forge, with its default durability.
version=9.6.0
needs=(micromamba openssl)
ports=(sql)

# shellcheck source=scripts/certificates.sh
source "$scripts/certificates.sh"

fetch() { conda_install "mysql-server=$version"; }

start() {
	make_certificates
	local mysqld=("$prog/bin/mysqld" --no-defaults "--basedir=$prog" "--datadir=$dir/data" --secure-file-priv=NULL)
	((EUID)) || mysqld+=(--user=root)
	if [[ ! -e $dir/initialized ]]; then
		rm -rf "$dir/data"
		(umask 077 && cat >"$dir/init.sql") <<EOF
CREATE DATABASE millrace;
CREATE USER millrace@'127.0.0.1' IDENTIFIED BY '$password';
GRANT ALL ON *.* TO millrace@'127.0.0.1';
ALTER USER root@localhost ACCOUNT LOCK;
EOF
		"${mysqld[@]}" --initialize-insecure "--init-file=$dir/init.sql"
		touch "$dir/initialized"
	fi
	# Tests create users who need a certificate or lack a right.
	echo "GRANT GRANT OPTION ON *.* TO millrace@'127.0.0.1';" >"$dir/start.sql"
	# A crash leaves these behind, and ready reads the first.
	rm -f "$dir/data/mysqld.pid" "$dir/data/mysqld.sock.lock"
	# The socket's path is relative to the data, because a full one may exceed the kernel's 107 bytes.
	spawn "${mysqld[@]}" --bind-address=127.0.0.1 "--port=$sql_port" --socket=mysqld.sock --pid-file=mysqld.pid \
		--mysqlx=OFF --skip-name-resolve --max-connections=400 "--init-file=$dir/start.sql" \
		"--ssl-ca=$dir/certs/ca.pem" "--ssl-cert=$dir/certs/server.pem" "--ssl-key=$dir/certs/server.key"
}

ready() { [[ -s $dir/data/mysqld.pid ]] && listening "$sql_port"; }

variables() {
	echo "MILLRACE_TEST_MYSQL_URL=mysql://millrace:$password@127.0.0.1:$sql_port/millrace"
	echo "MILLRACE_TEST_MYSQL_CERTS=$dir/certs"
}
