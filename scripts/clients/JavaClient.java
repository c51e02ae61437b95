// One of the broker's test clients, on Kafka's own. test_clients.py describes what they all do.

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.time.Duration;
import java.util.*;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.kafka.clients.admin.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.*;

public class JavaClient {
    static byte[] decode(String field) {
        return field.equals("null") ? null : HexFormat.of().parseHex(field);
    }

    static String encode(byte[] field) {
        return field == null ? "null" : HexFormat.of().formatHex(field);
    }

    static void produce(Map<String, Object> settings, String topic) throws Exception {
        try (var producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer())) {
            var sent = new ArrayList<Future<RecordMetadata>>();
            for (var line : new BufferedReader(new InputStreamReader(System.in)).lines().toList()) {
                var fields = line.split(":", -1);
                var record = new ProducerRecord<>(topic, decode(fields[0]), decode(fields[1]));
                record.headers().add("h", decode(fields[2]));
                sent.add(producer.send(record));
            }
            for (var outcome : sent) outcome.get();
        }
    }

    static void consume(Map<String, Object> settings, String topic) {
        var isOver = new AtomicBoolean();
        var main = Thread.currentThread();
        Runtime.getRuntime().addShutdownHook(new Thread(() -> {
            isOver.set(true);
            try { main.join(30_000); } catch (InterruptedException ignored) { /* The process ends anyway. */ }
        }));
        try (var consumer = new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
            consumer.subscribe(List.of(topic), new ConsumerRebalanceListener() {
                public void onPartitionsRevoked(Collection<TopicPartition> partitions) {}

                public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
                    if (!partitions.isEmpty()) System.out.println("assigned");
                }
            });
            while (!isOver.get()) {
                for (var record : consumer.poll(Duration.ofMillis(100))) {
                    var header = encode(record.headers().lastHeader("h").value());
                    System.out.println(encode(record.key()) + ":" + encode(record.value()) + ":" + header);
                }
            }
        }
    }

    /** Returns after an abort. A new consumer then goes on from what is committed. */
    static void copy(KafkaConsumer<byte[], byte[]> consumer, KafkaProducer<byte[], byte[]> producer, String topic)
            throws Exception {
        consumer.subscribe(List.of(topic));
        for (var number = 1; ; ) {
            var records = consumer.poll(Duration.ofMillis(100));
            if (records.isEmpty()) continue;
            producer.beginTransaction();
            for (var one : records) {
                producer.send(new ProducerRecord<>(topic + "-out", null, one.key(), one.value(), one.headers()));
            }
            try {
                producer.sendOffsetsToTransaction(records.nextOffsets(), consumer.groupMetadata());
            } catch (CommitFailedException rebalanced) {
                producer.abortTransaction();
                return;
            }
            if (String.valueOf(number++).equals(System.getenv("STALL_AT"))) {
                producer.flush();
                System.out.println("open");
                Thread.sleep(600_000);
            }
            producer.commitTransaction();
            System.out.println("committed");
        }
    }

    static void transform(Map<String, Object> settings, String topic) throws Exception {
        settings.putAll(Map.of("transactional.id", settings.get("group.id"), "isolation.level", "read_committed"));
        settings.putAll(Map.of("enable.auto.commit", false, "max.poll.records", 20));
        if (settings.get("group.protocol").equals("classic")) settings.put("session.timeout.ms", 6000);
        try (var producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer())) {
            producer.initTransactions();
            for (var attempt = 0; attempt < 10; attempt++) {
                try (var consumer = new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
                    copy(consumer, producer, topic);
                }
            }
        }
    }

    static Map<String, Object> login() {
        var module = "org.apache.kafka.common.security.scram.ScramLoginModule required username='%s' password='%s';";
        return Map.of(
                "security.protocol", "SASL_SSL",
                "ssl.truststore.type", "PEM",
                "ssl.truststore.location", System.getenv("AUTHORITY_FILE"),
                "sasl.mechanism", "SCRAM-SHA-512",
                "sasl.jaas.config", module.formatted(System.getenv("SCRAM_USER"), System.getenv("SCRAM_PASSWORD")));
    }

    public static void main(String[] args) throws Exception {
        var settings = new HashMap<String, Object>(Map.of("bootstrap.servers", args[1]));
        if (System.getenv("SCRAM_USER") != null) settings.putAll(login());
        if (args[0].equals("produce")) {
            settings.put("compression.type", "snappy");
            produce(settings, args[2]);
        } else if (args[0].equals("consume") || args[0].equals("transform")) {
            settings.putAll(Map.of("group.id", args[3], "auto.offset.reset", "earliest"));
            settings.put("group.protocol", System.getenv().getOrDefault("GROUP_PROTOCOL", "classic"));
            if (args[0].equals("consume")) consume(settings, args[2]);
            else transform(settings, args[2]);
        } else {
            try (var admin = Admin.create(settings)) {
                if (args[0].equals("create")) admin.createTopics(List.of(new NewTopic(args[2], 4, (short) 3))).all().get();
                else admin.deleteTopics(List.of(args[2])).all().get();
            }
        }
    }
}
