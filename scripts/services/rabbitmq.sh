# shellcheck shell=bash
# RabbitMQ from conda-forge: one node, with an epmd of its own.
version=4.2.5
needs=(micromamba openssl)
ports=(amqp amqps dist epmd)

# shellcheck source=scripts/certificates.sh
source "$scripts/certificates.sh"

fetch() { conda_install "rabbitmq-server=$version"; }

start() {
	make_certificates
	cat >"$dir/rabbitmq.conf" <<EOF
listeners.tcp.default = 127.0.0.1:$amqp_port
listeners.ssl.default = 127.0.0.1:$amqps_port
ssl_options.cacertfile = $dir/certs/ca.pem
ssl_options.certfile = $dir/certs/server.pem
ssl_options.keyfile = $dir/certs/server.key
ssl_options.verify = verify_peer
ssl_options.fail_if_no_peer_cert = true
ssl_cert_login_from = common_name
auth_mechanisms.1 = PLAIN
auth_mechanisms.2 = EXTERNAL
default_user = millrace
default_pass = $password
log.console = true
log.console.use_colors = off
log.file = false
EOF
	echo '[rabbitmq_auth_mechanism_ssl].' >"$dir/enabled_plugins"

	# The +sbwt flags keep idle schedulers from spinning on cores that the tests need.
	local node=(
		env "HOME=$dir" "PATH=$prog/bin:$PATH" LC_ALL=C.UTF-8
		"ERL_EPMD_PORT=$epmd_port" ERL_EPMD_ADDRESS=127.0.0.1
		"ERL_FLAGS=-start_epmd false -kernel inet_dist_use_interface {127,0,0,1} +sbwt none +sbwtdcpu none +sbwtdio none"
		RABBITMQ_NODENAME=millrace@localhost "RABBITMQ_DIST_PORT=$dist_port"
		"RABBITMQ_CONFIG_FILE=$dir/rabbitmq.conf" "RABBITMQ_ENABLED_PLUGINS_FILE=$dir/enabled_plugins"
		"RABBITMQ_MNESIA_BASE=$dir/data" "RABBITMQ_LOG_BASE=$dir"
	)
	local sbin=$prog/lib/rabbitmq/sbin
	# With the node down, rabbitmqctl would start an epmd and leave it behind.
	cat >"$dir/ctl" <<EOF
#!/usr/bin/env bash
$(declare -f listening)
listening $epmd_port || { echo "RabbitMQ is not running." >&2 && exit 69; }
exec $(printf '%q ' "${node[@]}" "$sbin/rabbitmqctl")"\$@"
EOF
	chmod +x "$dir/ctl"

	spawn "${node[@]}" "$prog/bin/epmd"
	# The server would start its own, unrecorded, if it found none.
	until listening "$epmd_port"; do
		all_alive
		sleep 0.05
	done
	spawn "${node[@]}" "$sbin/rabbitmq-server"
}

# The listeners open last, once queues have recovered.
ready() { listening "$amqp_port" && listening "$amqps_port"; }

variables() {
	echo "MILLRACE_TEST_RABBITMQ_URL=amqp://millrace:$password@127.0.0.1:$amqp_port/"
	echo "MILLRACE_TEST_RABBITMQ_CTL=$dir/ctl"
	echo "MILLRACE_TEST_RABBITMQ_TLS_URL=amqps://millrace:$password@127.0.0.1:$amqps_port/"
	echo "MILLRACE_TEST_RABBITMQ_CERTS=$dir/certs"
}
