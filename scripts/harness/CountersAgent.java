// Makes a Kafka node serve its JMX counters over HTTP, on the port of loopback that is the agent's argument.
// The JDK's own agent would open a second port on every interface, and need a JVM to read it.

import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.net.InetSocketAddress;
import java.nio.charset.StandardCharsets;
import javax.management.JMException;
import javax.management.ObjectName;

public class CountersAgent {
    static double sum(String pattern, String attribute) throws JMException {
        var beans = ManagementFactory.getPlatformMBeanServer();
        double total = 0;
        for (var name : beans.queryNames(new ObjectName(pattern), null)) {
            total += ((Number) beans.getAttribute(name, attribute)).doubleValue();
        }
        return total;
    }

    /** Answers `/ATTRIBUTE?PATTERN` with that attribute's sum over the beans that match. */
    static void answer(HttpExchange exchange) throws IOException {
        var target = exchange.getRequestURI();
        int status = 200;
        String text;
        try {
            text = Double.toString(sum(target.getQuery(), target.getPath().substring(1)));
        } catch (JMException | RuntimeException error) {
            status = 400;
            text = error.toString();
        }
        var body = text.getBytes(StandardCharsets.UTF_8);
        exchange.sendResponseHeaders(status, body.length);
        try (var stream = exchange.getResponseBody()) {
            stream.write(body);
        }
    }

    public static void premain(String port) throws IOException {
        var server = HttpServer.create(new InetSocketAddress("127.0.0.1", Integer.parseInt(port)), 0);
        server.createContext("/", CountersAgent::answer);
        server.start();
    }
}
