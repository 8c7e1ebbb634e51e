# shellcheck shell=bash disable=SC2154
# One node of a RabbitMQ cluster, for the fault runs. They choose the ports and the password, and set
#
#   CLUSTER_NODE   this node's number, from 1; node 0 is the epmd that the others share
#   CLUSTER_PEERS  every node's peer port, in order
#   CLUSTER_EPMD   the client port of node 0
# shellcheck source=scripts/services/rabbitmq.sh
source "$scripts/services/rabbitmq.sh"
ports=(client peer extra)

start() {
	local node=(env "HOME=$dir" "PATH=$prog/bin:$PATH" LC_ALL=C.UTF-8 "ERL_EPMD_PORT=$CLUSTER_EPMD" ERL_EPMD_ADDRESS=127.0.0.1)
	if ((CLUSTER_NODE == 0)); then
		spawn "${node[@]}" "$prog/bin/epmd"
		return
	fi

	cat >"$dir/rabbitmq.conf" <<EOF
listeners.tcp.default = 127.0.0.1:$client_port
default_user = millrace
default_pass = $password
log.console = true
log.console.use_colors = off
log.file = false
cluster_formation.peer_discovery_backend = classic_config
EOF
	local n=0
	for _ in $CLUSTER_PEERS; do
		((++n))
		echo "cluster_formation.classic_config.nodes.$n = node$n@localhost"
	done >>"$dir/rabbitmq.conf"
	echo '[].' >"$dir/enabled_plugins"
	(umask 077 && echo -n "$password" >"$dir/.erlang.cookie")

	node+=(
		"ERL_FLAGS=-start_epmd false -kernel inet_dist_use_interface {127,0,0,1} +sbwt none +sbwtdcpu none +sbwtdio none"
		"RABBITMQ_NODENAME=node$CLUSTER_NODE@localhost" "RABBITMQ_DIST_PORT=$peer_port"
		"RABBITMQ_CONFIG_FILE=$dir/rabbitmq.conf" "RABBITMQ_ENABLED_PLUGINS_FILE=$dir/enabled_plugins"
		"RABBITMQ_MNESIA_BASE=$dir/data" "RABBITMQ_LOG_BASE=$dir"
	)
	local sbin=$prog/lib/rabbitmq/sbin
	printf '#!/usr/bin/env bash\nexec %s"$@"\n' "$(printf '%q ' "${node[@]}" "$sbin/rabbitmqctl")" >"$dir/ctl"
	chmod +x "$dir/ctl"
	spawn "${node[@]}" "$sbin/rabbitmq-server"
}

ready() { listening "$client_port"; }

variables() { echo "MILLRACE_TEST_RABBITMQ_URL=amqp://millrace:$password@127.0.0.1:$client_port/"; }
