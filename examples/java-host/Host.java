import com.fasterxml.jackson.core.json.JsonWriteFeature;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.json.JsonMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.*;
import java.util.concurrent.*;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import javax.jms.*;
import org.apache.activemq.ActiveMQConnectionFactory;

/** A host for version 1.0 of the launch protocol. Arguments: the broker's URL, the application and the server name. */
public class Host {
    /** The application's agents, by agentId. An agent fails by throwing, and must end when it is interrupted. */
    static final Map<String, Agent> AGENTS = Map.of(
        "SalesReport", run -> {
            if (run.data().path("days").asInt() < 1) throw new IllegalArgumentException("data.days must be at least 1");
            System.out.println("reported " + run.data() + " for " + run.parameters().get("region"));
        },
        "Poll", run -> {
            try {
                while (true) {
                    System.out.println("polled " + run.parameters().get("feed"));
                    Thread.sleep(10_000);
                }
            } finally {
                System.out.println("stopped polling");
            }
        });

    interface Agent { void run(AgentRun run) throws Exception; }
    interface Task { void run() throws Exception; }
    /** {@code settings} is the agent's entry in the message, including any jmsQueueConfig. */
    record AgentRun(String executionId, JsonNode settings, Map<String, String> parameters, JsonNode data) {}

    static final int LEASE_MS = 15_000;
    static final int RESTART_DELAY_MS = 1000;
    static final int MAX_REMEMBERED_IDS = 100_000;
    static final Pattern REFERENCE = Pattern.compile("\\$(\\$?)\\{([A-Za-z_]\\w*|file:[A-Za-z_./][^}\\n]*)}");
    static final ObjectMapper JSON = JsonMapper.builder().enable(JsonWriteFeature.ESCAPE_NON_ASCII).build();

    final long incarnation = System.currentTimeMillis();
    final String application, name;
    final Connection connection;
    final Session reportSession;
    final MessageProducer reportProducer;
    final ExecutorService executor = Executors.newCachedThreadPool();
    final Set<String> startedIds = new LinkedHashSet<>();
    /** By launch: the token of the last start, the highest token seen, and the agents' threads by their settings. */
    final Map<String, Long> runningTokens = new ConcurrentHashMap<>(), maxTokens = new HashMap<>();
    final Map<String, Map<String, Thread>> asapThreads = new HashMap<>();
    long sequence;
    boolean isClosed;
    volatile long renewedAt = System.nanoTime();

    public static void main(String[] args) {
        if (args.length != 3) {
            System.err.println("Usage: java Host.java BROKER_URL APPLICATION SERVER_NAME");
            System.exit(2);
        }
        startThread(() -> new Host(args[0], args[1], args[2]).start());
    }

    Host(String url, String application, String name) throws JMSException {
        this.application = application;
        this.name = name;
        connection = new ActiveMQConnectionFactory(url).createConnection();
        connection.setExceptionListener(Host::halt);
        reportSession = connection.createSession(false, Session.AUTO_ACKNOWLEDGE);
        reportProducer = reportSession.createProducer(reportSession.createQueue("to-ma"));
    }

    void start() throws Exception {
        String selector = "application = '%s' AND targetHosts LIKE '%%|%s|%%' ESCAPE '!'"
            .formatted(application.replace("'", "''"), name.replace("'", "''").replaceAll("[_%!]", "!$0"));
        Session topicSession = connection.createSession(false, Session.CLIENT_ACKNOWLEDGE);
        MessageConsumer topic = topicSession.createConsumer(topicSession.createTopic("am-to-many"), selector);
        // Without prefetch, a busy host leaves the next launch to the others.
        Session queueSession = connection.createSession(false, Session.CLIENT_ACKNOWLEDGE);
        MessageConsumer queue = queueSession.createConsumer(queueSession.createQueue("am-to-any?consumer.prefetchSize=0"), selector);
        connection.start();
        sendHeartbeat("host-on");
        Runtime.getRuntime().addShutdownHook(createThread(this::close));
        startThread(() -> consumeMessages(topic, false));
        startThread(() -> consumeMessages(queue, true));
        startThread(this::watchLease);
        System.out.println("started");
        while (true) {
            Thread.sleep(LEASE_MS / 5);
            sendHeartbeat("host-heartbeat");
        }
    }

    /** A launch from the queue is acknowledged after its run, so the broker redelivers it if this process ends first. */
    void consumeMessages(MessageConsumer consumer, boolean isQueue) throws Exception {
        for (Message message; (message = consumer.receive()) != null; message.acknowledge()) {
            try {
                if (!(message instanceof TextMessage text) || !"1.0".equals(message.getStringProperty("version")))
                    throw new IllegalArgumentException("The message must be a TextMessage with version 1.0.");
                JsonNode command = JSON.readTree(Objects.toString(text.getText(), ""));
                if (!command.hasNonNull("executionId")) throw new IllegalArgumentException("The message has no executionId.");
                switch (String.valueOf(message.getJMSType())) {
                    case "run-shcheduled-agent" -> {
                        if (isQueue) runScheduled(command);
                        else startThread(() -> runScheduled(command));
                    }
                    case "start-asap-agent" -> executeAsapCommand(command, true);
                    case "stop-asap-agent" -> executeAsapCommand(command, false);
                    case "claim-answer" -> {} // For another incarnation: this host sends no claims.
                    default -> throw new IllegalArgumentException("Unknown JMSType " + message.getJMSType() + ".");
                }
            } catch (IOException | IllegalArgumentException error) {
                // A parser's message quotes the body.
                String reason = error instanceof IOException ? "The message body is not valid JSON." : error.getMessage();
                sendReport("message-rejected", JSON.createObjectNode().put("reason", reason));
            }
        }
    }

    void runScheduled(JsonNode launch) throws Exception {
        String executionId = launch.get("executionId").asText();
        synchronized (startedIds) {
            if (!startedIds.add(executionId)) return;
            if (startedIds.size() > MAX_REMEMBERED_IDS) startedIds.remove(startedIds.iterator().next());
        }
        sendReport("scheduled-started", JSON.createObjectNode().put("executionId", executionId).put("claim", false));
        long startedAt = System.currentTimeMillis();
        List<Future<ObjectNode>> runs = new ArrayList<>();
        for (JsonNode settings : launch.path("agents")) runs.add(executor.submit(() -> runAgent(launch, settings)));
        List<ObjectNode> results = new ArrayList<>();
        for (Future<ObjectNode> run : runs) results.add(run.get());
        sendResult(launch, startedAt, results);
    }

    void executeAsapCommand(JsonNode command, boolean isStart) throws Exception {
        String launch = command.path("agentGroupName").asText();
        long token = command.path("token").asLong();
        synchronized (asapThreads) {
            if (isClosed || command.path("incarnation").asLong() != incarnation || token < maxTokens.getOrDefault(launch, 0L)) return;
            maxTokens.put(launch, token);
            Map<String, JsonNode> agents = new HashMap<>();
            for (JsonNode settings : command.path("agents")) {
                String key = settings.toString();
                while (agents.putIfAbsent(key, settings) != null) key += " duplicate";
            }
            Map<String, Thread> threads = asapThreads.computeIfAbsent(launch, key -> new HashMap<>());
            stopThreads(threads, agents.keySet());
            agents.forEach((key, settings) -> threads.computeIfAbsent(key, unused -> startThread(() -> runWithRestarts(command, settings))));
            if (isStart) runningTokens.put(launch, token);
            else runningTokens.remove(launch);
            sendReport(isStart ? "asap-started" : "asap-stopped", JSON.createObjectNode().put("agentGroupName", launch).put("token", token));
        }
    }

    /** Returns once the threads have ended, since the launch may then start on another host. */
    static void stopThreads(Map<String, Thread> threads, Set<String> retainedKeys) throws InterruptedException {
        threads.forEach((key, thread) -> { if (!retainedKeys.contains(key)) thread.interrupt(); });
        for (String key : List.copyOf(threads.keySet()))
            if (!retainedKeys.contains(key) || !threads.get(key).isAlive()) threads.remove(key).join();
    }

    void runWithRestarts(JsonNode launch, JsonNode settings) {
        try {
            while (true) {
                long startedAt = System.currentTimeMillis();
                ObjectNode result = runAgent(launch, settings);
                // On another thread, because an interrupt would fail the send.
                startThread(() -> sendResult(launch, startedAt, List.of(result)));
                if (result.has("missing")) return;
                Thread.sleep(RESTART_DELAY_MS);
            }
        } catch (InterruptedException stopRequest) {
            // The launch was stopped, and the agent has ended.
        }
    }

    /** Returns the agent's entry for an agent-result report, once its thread has ended. */
    ObjectNode runAgent(JsonNode launch, JsonNode settings) throws InterruptedException {
        String agentId = settings.path("agentId").asText();
        ObjectNode result = JSON.createObjectNode().put("agentId", agentId).put("outcome", "failed");
        Agent agent = AGENTS.get(agentId);
        if (agent == null) return result.put("missing", true).put("error", "Host \"%s\" has no agent \"%s\".".formatted(name, agentId));
        Map<String, String> secrets = new ConcurrentHashMap<>();
        FutureTask<Void> task = new FutureTask<>(() -> {
            Map<String, String> parameters = resolveParameters(settings.path("parameters"), secrets);
            agent.run(new AgentRun(launch.get("executionId").asText(), settings, parameters, launch.path("data")));
            return null;
        });
        Thread thread = startThread(task::run);
        long timeoutMs = Math.round(settings.path("maxExecutionTime").asDouble() * 1000);
        try {
            task.get(timeoutMs > 0 ? timeoutMs : Long.MAX_VALUE, TimeUnit.MILLISECONDS);
            return result.put("outcome", "succeeded");
        } catch (TimeoutException error) {
            return result.put("outcome", "timed-out").put("error", "The agent exceeded its maxExecutionTime of " + timeoutMs + " ms.");
        } catch (ExecutionException error) {
            String message = error.getCause().toString();
            for (var secret : secrets.entrySet()) message = message.replace(secret.getValue(), secret.getKey());
            return result.put("error", message);
        } finally {
            thread.interrupt();
            // Unlike Thread.join, this wait cannot be interrupted, so a stop is never confirmed while the agent runs.
            CompletableFuture.runAsync(createThread(thread::join), executor).join();
        }
    }

    /** Adds each reference and its value to {@code secrets}. */
    static Map<String, String> resolveParameters(JsonNode parameters, Map<String, String> secrets) {
        Map<String, String> resolved = new HashMap<>();
        parameters.fields().forEachRemaining(parameter -> resolved.put(parameter.getKey(),
            REFERENCE.matcher(parameter.getValue().asText()).replaceAll(match -> {
                if (!match.group(1).isEmpty()) return Matcher.quoteReplacement(match.group().substring(1));
                String value = readReference(match.group(2));
                if (!value.isEmpty()) secrets.put(match.group(), value);
                return Matcher.quoteReplacement(value);
            })));
        return resolved;
    }

    static String readReference(String name) {
        if (!name.startsWith("file:")) return Objects.requireNonNull(System.getenv(name), "The variable " + name + " is not set on this host.");
        try {
            return Files.readString(Path.of(name.substring("file:".length()))).replaceFirst("\\r?\\n\\z", "");
        } catch (IOException error) {
            throw new UncheckedIOException("${" + name + "} cannot be read.", error);
        }
    }

    void sendResult(JsonNode launch, long startedAt, List<ObjectNode> results) throws Exception {
        ObjectNode body = JSON.createObjectNode().put("startedAt", startedAt).put("duration", Math.max(0, System.currentTimeMillis() - startedAt));
        for (String field : List.of("runMode", "agentGroupName", "executionId")) body.set(field, launch.get(field));
        body.putArray("agents").addAll(results);
        sendReport("agent-result", body);
    }

    synchronized void sendHeartbeat(String type) throws Exception {
        long sentAt = System.nanoTime();
        ObjectNode body = JSON.createObjectNode().put("lease", LEASE_MS);
        var running = body.putArray("running");
        runningTokens.forEach((launch, token) -> running.addObject().put("agentGroupName", launch).put("token", token));
        sendReport(type, body);
        renewedAt = sentAt;
    }

    /** The message is persistent, so this returns once the broker has confirmed it. */
    synchronized void sendReport(String type, ObjectNode body) throws JMSException {
        body.put("host", name).put("incarnation", incarnation).put("sequence", ++sequence);
        TextMessage message;
        try {
            message = reportSession.createTextMessage(JSON.writeValueAsString(body));
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
        message.setJMSType(type);
        message.setStringProperty("version", "1.0");
        message.setStringProperty("application", application);
        reportProducer.send(message);
    }

    /** Ending the process stops the ASAP agents before a manager moves them. */
    void watchLease() throws Exception {
        while (TimeUnit.NANOSECONDS.toMillis(System.nanoTime() - renewedAt) < LEASE_MS * 2 / 3) Thread.sleep(100);
        throw new TimeoutException("The broker confirmed no heartbeat within two thirds of the lease.");
    }

    void close() throws Exception {
        synchronized (asapThreads) {
            isClosed = true;
            for (Map<String, Thread> threads : asapThreads.values()) stopThreads(threads, Set.of());
        }
        sendReport("host-off", JSON.createObjectNode());
    }

    static Thread createThread(Task task) {
        return new Thread(() -> {
            try {
                task.run();
            } catch (Exception error) {
                halt(error);
            }
        });
    }

    static Thread startThread(Task task) {
        Thread thread = createThread(task);
        thread.start();
        return thread;
    }

    static void halt(Exception error) {
        error.printStackTrace();
        Runtime.getRuntime().halt(1);
    }
}
