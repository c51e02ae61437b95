# What `chronik-bench --metrics-url` reads of Apache Kafka, for Prometheus's JMX exporter. On each node:
#   KAFKA_OPTS=-javaagent:jmx_prometheus_javaagent-1.0.1.jar=9404:jmx-exporter.yml
lowercaseOutputName: true
# The exporter reads every bean that is not left out here, whatever the rules say.
includeObjectNames:
  - kafka.server:type=raft-metrics
  - kafka.server:type=SnapshotEmitter,name=*
  - kafka.server:type=MetadataLoader,name=HandleLoadSnapshotCount
  - kafka.server:type=app-info,id=*
  - kafka.log:type=Log,name=LogStartOffset,topic=__cluster_metadata,partition=0
  - kafka.network:type=RequestMetrics,name=RequestQueueTimeMs,request=Produce
  - kafka.network:type=RequestMetrics,name=LocalTimeMs,request=Produce
  - kafka.network:type=RequestMetrics,name=RemoteTimeMs,request=Produce
  - kafka.network:type=RequestMetrics,name=ThrottleTimeMs,request=Produce
rules:
  - pattern: 'kafka.network<type=RequestMetrics, name=(\w+), request=Produce><>(Count|Mean):'
    name: kafka_network_requestmetrics_$1_$2
    labels:
      request: Produce
    type: UNTYPED
  - pattern: 'kafka.server<type=raft-metrics><>(current-epoch|current-leader|high-watermark|log-end-offset):'
    name: kafka_server_raftmetrics_$1
    type: GAUGE
  - pattern: 'kafka.server<type=(SnapshotEmitter|MetadataLoader), name=(\w+)><>Value:'
    name: kafka_server_$1_$2
    type: GAUGE
  - pattern: 'kafka.server<type=app-info, id=(\d+)><>StartTimeMs:'
    name: kafka_server_node_id
    value: $1
    type: GAUGE
  - pattern: 'kafka.log<type=Log, name=LogStartOffset, topic=(\w+), partition=0><>Value:'
    name: kafka_log_log_logstartoffset
    labels:
      topic: $1
    type: GAUGE
