// An application on Kafka's own producer, which sends on a fixed schedule and times each message from when it was due.
// Each line of stdin is a run as JSON, and gets a line of JSON. The JVM stays, so that runs find its code compiled.

import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.PropertyNamingStrategies;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.SplittableRandom;
import java.util.concurrent.locks.LockSupport;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;

public class PacedProducer {
    static final long SECOND_NS = 1_000_000_000L;
    /** What is still not sent this long after the window counts as unsent. */
    static final long GRACE_NS = SECOND_NS;
    static final Duration DRAIN = Duration.ofSeconds(60);
    static final int POOL_BYTES = 8 << 20;
    static final long UNSENT = -1;
    static final long FAILED = -2;

    /** `keys` is `random`, `sequential` or `none`. The first `randomShare` of a payload is random, and the rest zeros. */
    record Run(
            Map<String, Object> settings,
            String topic,
            long rate,
            double warmUpS,
            double windowS,
            int size,
            String keys,
            double randomShare) {
        int messagesIn(double seconds) {
            return Math.toIntExact(Math.round(seconds * rate));
        }

        long dueNs(int number) {
            return number * SECOND_NS / rate;
        }
    }

    /** Of the messages that were due in the window. A percentile of no message is null. */
    record Outcome(
            long acknowledged, long failed, long unsent, double messagesPerS, Long p50Us, Long p99Us, List<Long> mediansUs) {}

    static byte[][] payloads(Run run, SplittableRandom random) {
        var pool = new byte[Math.max(1, POOL_BYTES / run.size())][];
        var start = new byte[(int) (run.size() * run.randomShare())];
        for (int index = 0; index < pool.length; index++) {
            random.nextBytes(start);
            pool[index] = Arrays.copyOf(start, run.size());
        }
        return pool;
    }

    static byte[] key(Run run, int number, SplittableRandom random) {
        return switch (run.keys()) {
            case "none" -> null;
            case "sequential" -> hexadecimal(number);
            case "random" -> hexadecimal(random.nextLong());
            default -> throw new IllegalArgumentException("there is no key pattern " + run.keys());
        };
    }

    static byte[] hexadecimal(long value) {
        return HexFormat.of().toHexDigits(value).getBytes(StandardCharsets.US_ASCII);
    }

    static void sleepUntil(long timeNs) {
        for (long leftNs = timeNs - System.nanoTime(); leftNs > 0; leftNs = timeNs - System.nanoTime()) {
            LockSupport.parkNanos(leftNs);
        }
    }

    /** Gives each message's latency in nanoseconds, or UNSENT or FAILED. */
    static long[] send(Run run) {
        var random = new SplittableRandom(1);
        var payloads = payloads(run, random);
        var latenciesNs = new long[run.messagesIn(run.warmUpS()) + run.messagesIn(run.windowS())];
        Arrays.fill(latenciesNs, UNSENT);
        var producer = new KafkaProducer<>(run.settings(), new ByteArraySerializer(), new ByteArraySerializer());
        try {
            producer.partitionsFor(run.topic());
            long startNs = System.nanoTime();
            long limitNs = run.dueNs(latenciesNs.length) + GRACE_NS;
            for (int next = 0; next < latenciesNs.length && System.nanoTime() - startNs < limitNs; next++) {
                int number = next;
                long dueNs = startNs + run.dueNs(number);
                sleepUntil(dueNs);
                var message = new ProducerRecord<>(run.topic(), key(run, number, random), payloads[number % payloads.length]);
                producer.send(message, (stored, error) -> latenciesNs[number] = error == null ? System.nanoTime() - dueNs : FAILED);
            }
        } finally {
            // This joins the thread of the callbacks, and so makes their writes visible.
            producer.close(DRAIN);
        }
        return latenciesNs;
    }

    static Long percentileUs(long[] latenciesNs, int from, int to, double share) {
        var sorted = Arrays.stream(latenciesNs, from, to).filter(ns -> ns >= 0).sorted().toArray();
        return sorted.length == 0 ? null : sorted[(int) Math.ceil(share * sorted.length) - 1] / 1000;
    }

    static Outcome summarize(Run run, long[] latenciesNs) {
        int first = run.messagesIn(run.warmUpS());
        int end = latenciesNs.length;
        long failed = 0;
        long unsent = 0;
        long lastNs = run.dueNs(end);
        for (int number = first; number < end; number++) {
            if (latenciesNs[number] == FAILED) failed++;
            else if (latenciesNs[number] == UNSENT) unsent++;
            else lastNs = Math.max(lastNs, run.dueNs(number) + latenciesNs[number]);
        }
        var mediansUs = new ArrayList<Long>();
        for (int from = first; from < end; from += run.messagesIn(1)) {
            mediansUs.add(percentileUs(latenciesNs, from, Math.min(end, from + run.messagesIn(1)), 0.5));
        }
        long acknowledged = end - first - failed - unsent;
        double messagesPerS = (double) acknowledged * SECOND_NS / (lastNs - run.dueNs(first));
        var p50Us = percentileUs(latenciesNs, first, end, 0.5);
        var p99Us = percentileUs(latenciesNs, first, end, 0.99);
        return new Outcome(acknowledged, failed, unsent, messagesPerS, p50Us, p99Us, mediansUs);
    }

    public static void main(String[] args) throws IOException {
        var json = new ObjectMapper().setPropertyNamingStrategy(PropertyNamingStrategies.SNAKE_CASE);
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (var line = input.readLine(); line != null; line = input.readLine()) {
            var run = json.readValue(line, Run.class);
            System.out.println(json.writeValueAsString(summarize(run, send(run))));
        }
    }
}
