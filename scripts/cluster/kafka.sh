# shellcheck shell=bash disable=SC2154
# One node of a Kafka cluster, for the fault runs. They choose the ports, and set
#
#   CLUSTER_NODE   this node's number, from 1
#   CLUSTER_PEERS  every node's peer port, in order
#   CLUSTER_PROXY  the port of the proxy that clients reach this node by
# shellcheck source=scripts/services/kafka.sh
source "$scripts/services/kafka.sh"
ports=(client peer extra)

start() {
	local port nodes=0 voters=
	for port in $CLUSTER_PEERS; do voters+=,$((++nodes))@127.0.0.1:$port; done
	cat >"$dir/server.properties" <<EOF
process.roles=broker,controller
node.id=$CLUSTER_NODE
listeners=CLIENT://127.0.0.1:$client_port,BROKER://127.0.0.1:$extra_port,CONTROLLER://127.0.0.1:$peer_port
advertised.listeners=CLIENT://127.0.0.1:$CLUSTER_PROXY,BROKER://127.0.0.1:$extra_port
listener.security.protocol.map=CLIENT:PLAINTEXT,BROKER:PLAINTEXT,CONTROLLER:PLAINTEXT
inter.broker.listener.name=BROKER
controller.listener.names=CONTROLLER
controller.quorum.voters=${voters#,}
log.dirs=$dir/data

auto.create.topics.enable=false
offsets.topic.replication.factor=$nodes
offsets.topic.num.partitions=2
group.initial.rebalance.delay.ms=0
EOF
	# The first compiler tier and the serial collector let three nodes share two cores.
	local java=(
		java -cp "$prog/lib/*" -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Djava.net.preferIPv4Stack=true
		-Dorg.slf4j.simpleLogger.showDateTime=true -Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS
		-Dorg.slf4j.simpleLogger.defaultLogLevel=warn -Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info
	)
	[[ -e $dir/data/meta.properties ]] ||
		"${java[@]}" kafka.tools.StorageTool format --config "$dir/server.properties" --cluster-id bWlsbHJhY2UtdGVzdGluZw
	echo "$starting"
	spawn "${java[@]}" -Xms256m -Xmx768m -XX:+ExitOnOutOfMemoryError kafka.Kafka "$dir/server.properties"
}

variables() { echo "MILLRACE_TEST_KAFKA_URL=kafka://127.0.0.1:$client_port"; }
