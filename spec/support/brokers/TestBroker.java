import java.util.List;
import org.apache.activemq.broker.BrokerPlugin;
import org.apache.activemq.broker.BrokerService;
import org.apache.activemq.filter.DestinationMapEntry;
import org.apache.activemq.security.*;

/** ActiveMQ with its default policies. Anonymous clients may do anything; "limited" may use only the queues "limited.>". */
public class TestBroker {
    public static void main(String[] ports) throws Exception {
        SimpleAuthenticationPlugin users =
                new SimpleAuthenticationPlugin(List.of(new AuthenticationUser("limited", "p@ss:w\\n/rd", "limited-users")));
        users.setAnonymousAccessAllowed(true);
        List<DestinationMapEntry> permissions = List.of(
                allow("anonymous", "queue", ">"),
                allow("anonymous", "topic", ">"),
                allow("limited-users", "queue", "limited.>"),
                allow("limited-users", "topic", "ActiveMQ.Advisory.>"));
        BrokerService broker = new BrokerService();
        broker.setUseJmx(false);
        broker.setDataDirectory(System.getenv().getOrDefault("SHARED_DIRECTORY", "."));
        String keyStore = System.getenv("KEY_STORE");
        if (keyStore != null) {
            System.setProperty("javax.net.ssl.keyStore", keyStore);
            System.setProperty("javax.net.ssl.keyStorePassword", "secret");
        }
        broker.setPlugins(new BrokerPlugin[] {users, new AuthorizationPlugin(new DefaultAuthorizationMap(permissions))});
        broker.addConnector("tcp://127.0.0.1:" + ports[1]);
        broker.addConnector((keyStore == null ? "stomp" : "stomp+ssl") + "://127.0.0.1:" + ports[0]);
        broker.start();
        System.out.println("Server startup complete");
        broker.waitUntilStopped();
    }

    static AuthorizationEntry allow(String group, String kind, String pattern) throws Exception {
        AuthorizationEntry entry = new AuthorizationEntry();
        if (kind.equals("queue")) entry.setQueue(pattern);
        else entry.setTopic(pattern);
        entry.setRead(group);
        entry.setWrite(group);
        entry.setAdmin(group);
        return entry;
    }
}
