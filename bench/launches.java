import java.util.UUID;
import javax.jms.*;
import org.apache.activemq.ActiveMQConnectionFactory;

/** The rival in launches.mjs. Arguments: URL QUEUE COUNT TRANSACTION_SIZE BODY. Prints the milliseconds it took. */
class Launches {
    static final int WARM_UP = 30_000;
    static final String HOSTS = "|cm1||cm1.a.ru||cm2.a.ru|";

    public static void main(String[] args) throws Exception {
        Connection connection = new ActiveMQConnectionFactory(args[0]).createConnection();
        Session session = connection.createSession(true, Session.SESSION_TRANSACTED);
        int size = Integer.parseInt(args[3]);
        // A topic that nobody reads leaves nothing behind.
        send(session, session.createTopic("warm-up"), WARM_UP, size, args[4]);
        Thread.sleep(1000);
        long start = System.nanoTime();
        send(session, session.createQueue(args[1]), Integer.parseInt(args[2]), size, args[4]);
        System.out.println((System.nanoTime() - start) / 1e6);
        connection.close();
    }

    static void send(Session session, Destination destination, int count, int size, String body) throws JMSException {
        MessageProducer producer = session.createProducer(destination);
        producer.setDeliveryMode(DeliveryMode.PERSISTENT);
        producer.setTimeToLive(3_600_000);
        for (int sent = 1; sent <= count; sent++) {
            TextMessage message = session.createTextMessage(body.replace("EXECUTION_ID", UUID.randomUUID().toString()));
            message.setJMSType("run-shcheduled-agent");
            message.setStringProperty("version", "1.0");
            message.setStringProperty("application", "cmjrest/admin-gui");
            message.setStringProperty("target-hosts", HOSTS);
            message.setStringProperty("targetHosts", HOSTS);
            producer.send(message);
            if (sent % size == 0 || sent == count) session.commit();
        }
    }
}
