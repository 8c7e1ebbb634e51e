# shellcheck shell=bash
# Apache RocketMQ from Apache's own jars: a name server and one broker, which
# also listens two ports below its own.
version=5.5.1
needs=(java javac mvn)
ports=(namesrv broker)

fetch() {
	mkdir -p "$prog/classes/META-INF/service"
	cat >"$prog/pom.xml" <<EOF
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>millrace</groupId><artifactId>rocketmq</artifactId><version>0</version>
  <dependencies>
    <dependency><groupId>org.apache.rocketmq</groupId><artifactId>rocketmq-broker</artifactId><version>$version</version></dependency>
    <dependency><groupId>org.apache.rocketmq</groupId><artifactId>rocketmq-namesrv</artifactId><version>$version</version></dependency>
  </dependencies>
</project>
EOF
	mvn --batch-mode --quiet --file "$prog/pom.xml" dependency:copy-dependencies -DoutputDirectory=lib

	# Replication listens on every interface, and no setting changes that. A lone
	# broker needs none, so plug in a service that never starts.
	cat >"$prog/NoReplication.java" <<EOF
public class NoReplication extends org.apache.rocketmq.store.ha.DefaultHAService {
    @Override public void start() {}
    @Override public void shutdown() {}
}
EOF
	javac -proc:none -cp "$prog/lib/*" -d "$prog/classes" "$prog/NoReplication.java"
	echo NoReplication >"$prog/classes/META-INF/service/org.apache.rocketmq.store.ha.HAService"
}

start() {
	cat >"$dir/logback.xml" <<EOF
<configuration>
  <appender name="out" class="org.apache.rocketmq.logging.ch.qos.logback.core.ConsoleAppender">
    <encoder><pattern>%d %p %m%n</pattern></encoder>
  </appender>
  <root level="ERROR"><appender-ref ref="out"/></root>
</configuration>
EOF
	cat >"$dir/namesrv.properties" <<EOF
bindAddress=127.0.0.1
listenPort=$namesrv_port
EOF
	cat >"$dir/broker.properties" <<EOF
brokerName=millrace
namesrvAddr=127.0.0.1:$namesrv_port
bindAddress=127.0.0.1
brokerIP1=127.0.0.1
brokerIP2=127.0.0.1
listenPort=$broker_port
registerNameServerPeriod=10000
storePathRootDir=$dir/store

# What Millrace asks of a broker.
flushDiskType=SYNC_FLUSH
fileReservedTime=8760
cleanFileForciblyEnable=false

# A topic or group that Millrace forgets to declare must fail a test.
autoCreateTopicEnable=false
autoCreateSubscriptionGroup=false

# Small files, and few threads for what goes unused. Without the timer, no topic can be deleted.
mappedFileSizeCommitLog=67108864
mappedFileSizeConsumeQueue=200000
messageIndexEnable=false
mappedFileSizeTimerLog=1048576
timerFlushIntervalMs=60000
timerGetMessageThreadNum=1
timerPutMessageThreadNum=1
enableCompaction=false
reviveQueueNum=1
EOF
	local java=(
		java -cp "$prog/classes:$prog/lib/*" -Djava.net.preferIPv4Stack=true "-Duser.home=$dir" "-Drocketmq.home.dir=$dir"
		"-Drmq.logback.configurationFile=$dir/logback.xml"
		--add-opens java.base/java.nio=ALL-UNNAMED --add-opens java.base/jdk.internal.ref=ALL-UNNAMED
		--add-opens java.base/sun.nio.ch=ALL-UNNAMED
		-XX:+UseSerialGC -XX:TieredStopAtLevel=1 -XX:+ExitOnOutOfMemoryError
	)
	echo "$starting"
	spawn "${java[@]}" -Xmx128m org.apache.rocketmq.namesrv.NamesrvStartup -c "$dir/namesrv.properties"
	# The broker registers as it starts, and then not for ten seconds.
	local deadline=$((SECONDS + start_seconds))
	until logged 'The Name Server boot success'; do
		all_alive && ((SECONDS < deadline)) || return 1
		sleep 0.2
	done
	spawn "${java[@]}" -Xms128m -Xmx512m org.apache.rocketmq.broker.BrokerStartup -c "$dir/broker.properties"
}

# logged PATTERN asks the log, since the last start.
starting='Starting RocketMQ'
logged() {
	awk -v starting="$starting" -v pattern="$1" '$0 == starting { up = 0 } $0 ~ pattern { up = 1 } END { exit !up }' "$dir/log"
}

ready() { logged 'The broker.* boot success'; }

variables() { echo "MILLRACE_TEST_ROCKETMQ_URL=rocketmq://127.0.0.1:$namesrv_port"; }
