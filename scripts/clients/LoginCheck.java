// Sends one message with each properties file, through Kafka's own producer, and prints the file's name with "ok" or
// with the causes of the failure. One JVM for all saves a start for each.
// Usage: LoginCheck TOPIC FILE...

import java.nio.file.Path;
import java.util.Arrays;
import java.util.StringJoiner;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;
import org.apache.kafka.common.utils.Utils;

public class LoginCheck {
    static String attempt(String topic, String file) {
        var text = new StringSerializer();
        try (var producer = new KafkaProducer<>(Utils.loadProps(file), text, text)) {
            producer.send(new ProducerRecord<>(topic, "hello")).get();
            return "ok";
        } catch (Exception error) {
            var causes = new StringJoiner(": ");
            for (Throwable cause = error; cause != null; cause = cause.getCause()) {
                causes.add(cause.toString().replace('\n', ' '));
            }
            return causes.toString();
        }
    }

    public static void main(String[] args) {
        for (var file : Arrays.copyOfRange(args, 1, args.length)) {
            System.out.println(Path.of(file).getFileName() + " " + attempt(args[0], file));
        }
    }
}
