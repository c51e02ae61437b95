// Counts the words of the topic `text` into `counts`, exactly once: SERVERS STATE_FOLDER

import java.util.*;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.*;
import org.apache.kafka.streams.kstream.*;
import org.apache.kafka.streams.state.Stores;

public class WordCount {
    public static void main(String[] args) throws Exception {
        var settings = new Properties();
        settings.putAll(Map.of("application.id", "words", "bootstrap.servers", args[0], "state.dir", args[1]));
        settings.putAll(Map.of("processing.guarantee", "exactly_once_v2", "session.timeout.ms", 6000));
        settings.put("heartbeat.interval.ms", 1000);
        var builder = new StreamsBuilder();
        builder.stream("text", Consumed.with(Serdes.String(), Serdes.String()))
                .flatMapValues(line -> List.of(line.split(" ")))
                .groupBy((key, word) -> word, Grouped.with(Serdes.String(), Serdes.String()))
                .count(Materialized.as(Stores.inMemoryKeyValueStore("totals")))
                .toStream()
                .mapValues(count -> count.toString())
                .to("counts", Produced.with(Serdes.String(), Serdes.String()));
        new KafkaStreams(builder.build(), settings).start();
    }
}
