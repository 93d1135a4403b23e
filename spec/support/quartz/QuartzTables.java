import java.math.BigDecimal;
import java.math.BigInteger;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.SQLException;
import java.time.Instant;
import java.util.ArrayList;
import java.util.Date;
import java.util.GregorianCalendar;
import java.util.List;
import java.util.Properties;
import java.util.TimeZone;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import org.quartz.*;
import org.quartz.impl.StdSchedulerFactory;
import org.quartz.impl.calendar.*;
import org.quartz.impl.matchers.GroupMatcher;
import org.quartz.impl.triggers.SimpleTriggerImpl;
import org.quartz.spi.OperableTrigger;
import org.quartz.utils.ConnectionProvider;

/**
 * Has Quartz write three sets of tables to the database at the JDBC URL in args[0]. For each trigger in the QRTZ_ set
 * it prints a line with the name and the next ten fire times.
 */
public class QuartzTables {
  static final TimeZone ATHENS = TimeZone.getTimeZone("Europe/Athens");
  static final TimeZone TOKYO = TimeZone.getTimeZone("Asia/Tokyo");
  static final Date START = parseDate("2080-12-20T10:15:30Z");
  static final CountDownLatch pendingRuns = new CountDownLatch(2);
  static String url;

  public static class Connections implements ConnectionProvider {
    public Connection getConnection() throws SQLException {
      return DriverManager.getConnection(url);
    }

    public void initialize() {}

    public void shutdown() {}
  }

  public static class Report implements Job {
    public void execute(JobExecutionContext context) {
      pendingRuns.countDown();
    }
  }

  @DisallowConcurrentExecution
  public static class Sync extends Report {}

  public static class CustomCalendar extends WeeklyCalendar {}

  public static class CustomTrigger extends SimpleTriggerImpl {
    public boolean hasAdditionalProperties() {
      return true;
    }
  }

  public static void main(String[] args) throws Exception {
    url = args[0];
    // Quartz's threads would keep the JVM alive after a failure.
    Thread.currentThread().setUncaughtExceptionHandler((thread, error) -> {
      error.printStackTrace();
      System.exit(1);
    });
    writeSchedule(createScheduler("QRTZ_", false));
    writeProperties(createScheduler("jobs.PROPS_", true));
    writeUnreadable(createScheduler("BAD_", false));
    System.exit(0);
  }

  static Date parseDate(String text) {
    return Date.from(Instant.parse(text));
  }

  static Scheduler createScheduler(String prefix, boolean useProperties) throws Exception {
    var script = Scheduler.class.getResourceAsStream("/org/quartz/impl/jdbcjobstore/tables_postgres.sql");
    try (Connection connection = DriverManager.getConnection(url)) {
      String tables = new String(script.readAllBytes()).replaceAll("(?s)CREATE INDEX.*", "").replace("QRTZ_", prefix);
      connection.createStatement().execute("create schema if not exists jobs;\n" + tables);
    }
    Properties properties = new Properties();
    String[] settings = {
      "scheduler.instanceName", prefix + "scheduler",
      "scheduler.instanceId", "node-1",
      "threadPool.threadCount", "2",
      "jobStore.class", "org.quartz.impl.jdbcjobstore.JobStoreTX",
      "jobStore.driverDelegateClass", "org.quartz.impl.jdbcjobstore.PostgreSQLDelegate",
      "jobStore.isClustered", "true",
      "jobStore.tablePrefix", prefix,
      "jobStore.useProperties", String.valueOf(useProperties),
      "jobStore.dataSource", "main",
      "dataSource.main.connectionProvider.class", Connections.class.getName(),
    };
    for (int index = 0; index < settings.length; index += 2)
      properties.setProperty("org.quartz." + settings[index], settings[index + 1]);
    return new StdSchedulerFactory(properties).getScheduler();
  }

  static JobBuilder buildJob(String name, Class<? extends Job> jobClass) {
    return JobBuilder.newJob(jobClass).withIdentity(name).storeDurably();
  }

  static TriggerBuilder<?> buildTrigger(String name, ScheduleBuilder<?> schedule) {
    return TriggerBuilder.newTrigger().withIdentity(name).forJob("report").startAt(START).withSchedule(schedule);
  }

  static CronScheduleBuilder buildCron(String expression) {
    return CronScheduleBuilder.cronSchedule(expression).inTimeZone(ATHENS);
  }

  static void writeSchedule(Scheduler scheduler) throws Exception {
    JobDataMap data = new JobDataMap();
    data.put("text", "naïve \0 日本 😀");
    data.put("longText", "x".repeat(70_000));
    data.put("sameText", data.get("text"));
    data.put("int", -7);
    data.put("long", 1L << 40);
    data.put("hugeLong", Long.MAX_VALUE);
    data.put("float", 0.1f);
    data.put("double", 2.5);
    data.put("flag", true);
    data.put("char", 'c');
    data.put("decimal", new BigDecimal("-19.99"));
    data.put("bigInteger", BigInteger.TEN.pow(20));
    data.put("nothing", (Object) null);
    scheduler.addJob(buildJob("report", Report.class).withDescription("Sales: daily").setJobData(data).build(), false);
    scheduler.scheduleJob(
        JobBuilder.newJob(Sync.class).withIdentity("sync", "crm").requestRecovery().usingJobData("tenant", "a").build(),
        TriggerBuilder.newTrigger().withIdentity("started", "crm").withPriority(9).usingJobData("page", 2)
            .withSchedule(SimpleScheduleBuilder.repeatHourlyForTotalCount(4)).build());
    scheduler.scheduleJob(
        buildTrigger("dailyStarted", DailyTimeIntervalScheduleBuilder.dailyTimeIntervalSchedule()
                .endingDailyAt(new TimeOfDay(12, 0)).withIntervalInHours(24).withRepeatCount(4)
                .withMisfireHandlingInstructionFireAndProceed())
            .startAt(new Date(System.currentTimeMillis() - 3 * 86_400_000L)).build());

    var calendarInterval = CalendarIntervalScheduleBuilder.calendarIntervalSchedule().inTimeZone(ATHENS);
    List<TriggerBuilder<?>> triggers = new ArrayList<>(List.of(
        buildTrigger("cron", buildCron("0 30 9 ? * 2-6").withMisfireHandlingInstructionDoNothing()),
        buildTrigger("cronLast", buildCron("0 0 18 LW * ?").withMisfireHandlingInstructionIgnoreMisfires()),
        buildTrigger("cronEnding", buildCron("0 0 12 * * ?")).endAt(parseDate("2080-12-24T00:00:00Z")),
        buildTrigger("cronOffset", buildCron("0 0 8 * * ?").inTimeZone(TimeZone.getTimeZone("GMT+5:30"))),
        buildTrigger("once", SimpleScheduleBuilder.simpleSchedule().withMisfireHandlingInstructionFireNow()),
        buildTrigger("simple",
            SimpleScheduleBuilder.repeatMinutelyForever(90).withMisfireHandlingInstructionNextWithExistingCount()),
        buildTrigger("daily", DailyTimeIntervalScheduleBuilder.dailyTimeIntervalSchedule().onSaturdayAndSunday()
            .startingDailyAt(new TimeOfDay(8, 5)).endingDailyAt(new TimeOfDay(11, 0, 30)).withIntervalInMinutes(72)),
        buildTrigger("paused", buildCron("0 0 1 * * ?")),
        buildTrigger("inPausedGroup", buildCron("0 0 1 * * ?")).withIdentity("inPausedGroup", "archive")));
    for (TriggerBuilder<?> trigger : triggers) scheduler.scheduleJob(trigger.build());
    scheduler.scheduleJob(buildTrigger("weeks", calendarInterval.withIntervalInWeeks(3)).build());
    scheduler.scheduleJob(buildTrigger("months", calendarInterval.withIntervalInMonths(5)).build());
    var monthEnd = (OperableTrigger) buildTrigger("monthEnd", calendarInterval.withIntervalInMonths(1))
        .startAt(parseDate("2081-01-31T10:00:00Z")).build();
    // Three fires later, as Quartz would have left it.
    monthEnd.computeFirstFireTime(null);
    for (int count = 0; count < 3; count++) monthEnd.triggered(null);
    scheduler.scheduleJob(monthEnd);
    try (Connection connection = DriverManager.getConnection(url)) {
      connection.createStatement().execute("update qrtz_triggers set next_fire_time = "
          + monthEnd.getFireTimeAfter(monthEnd.getPreviousFireTime()).getTime() + " where trigger_name = 'monthEnd'");
    }
    scheduler.pauseTrigger(new TriggerKey("paused"));
    scheduler.pauseTriggers(GroupMatcher.triggerGroupEquals("archive"));
    addCalendars(scheduler);

    scheduler.start();
    if (!pendingRuns.await(30, TimeUnit.SECONDS)) throw new IllegalStateException("The due triggers did not fire.");
    scheduler.standby();
    while (!scheduler.getCurrentlyExecutingJobs().isEmpty()) Thread.sleep(10);
    for (TriggerKey key : scheduler.getTriggerKeys(GroupMatcher.anyTriggerGroup())) {
      var trigger = (OperableTrigger) scheduler.getTrigger(key);
      String calendarName = trigger.getCalendarName();
      Calendar calendar = calendarName == null ? null : scheduler.getCalendar(calendarName);
      System.out.print(key.getName());
      for (Date time : TriggerUtils.computeFireTimes(trigger, calendar, 10)) System.out.print(" " + time.getTime());
      System.out.println();
    }
    scheduler.shutdown(true);
  }

  static void addCalendars(Scheduler scheduler) throws Exception {
    WeeklyCalendar weekly = new WeeklyCalendar(TOKYO);
    weekly.setDayExcluded(java.util.Calendar.WEDNESDAY, true);
    MonthlyCalendar monthly = new MonthlyCalendar();
    for (int day : new int[] {1, 22, 31}) monthly.setDayExcluded(day, true);
    AnnualCalendar annual = new AnnualCalendar();
    annual.setDayExcluded(new GregorianCalendar(2005, java.util.Calendar.DECEMBER, 25), true);
    annual.getDaysExcluded().add(new GregorianCalendar(1, java.util.Calendar.DECEMBER, 22));
    HolidayCalendar holiday = new HolidayCalendar(weekly);
    holiday.setDescription("Days off");
    holiday.addExcludedDate(parseDate("2080-12-24T15:00:00Z"));
    DailyCalendar inverted = new DailyCalendar("09:00", "17:00:00:500");
    inverted.setInvertTimeRange(true);
    Object[] calendars = {
      "weekly", weekly, "monthly", monthly, "annual", annual, "holiday", holiday, "inverted", inverted,
      "daily", new DailyCalendar("06:30", "14:00"),
      "cron", new CronCalendar(null, "* * 0-11 ? * *", TOKYO),
    };
    for (int index = 0; index < calendars.length; index += 2) {
      String name = (String) calendars[index];
      scheduler.addCalendar(name, (Calendar) calendars[index + 1], false, false);
      scheduler.scheduleJob(
          buildTrigger(name + "Calendar", buildCron("0 10 5,17 * * ?")).modifiedByCalendar(name).build());
    }
  }

  static void writeProperties(Scheduler scheduler) throws Exception {
    JobBuilder job = buildJob("report", Report.class).usingJobData("a key=", " naïve\n日本 #1 \\").usingJobData("n", "7");
    scheduler.addJob(job.build(), false);
    scheduler.scheduleJob(buildTrigger("cron", buildCron("0 0 9 * * ?")).usingJobData("empty", "").build());
  }

  static void writeUnreadable(Scheduler scheduler) throws Exception {
    JobDataMap data = new JobDataMap();
    data.put("recipients", new ArrayList<>(List.of("hunter2")));
    data.put("unit", java.time.DayOfWeek.MONDAY);
    data.put("since", Instant.EPOCH);
    scheduler.addJob(buildJob("report", Report.class).build(), false);
    scheduler.addJob(buildJob("objectData", Report.class).setJobData(data).build(), false);
    scheduler.addCalendar("customCalendar", new CustomCalendar(), false, false);
    scheduler.scheduleJob(buildTrigger("readable", buildCron("0 0 9 * * ?")).build());
    CustomTrigger trigger = new CustomTrigger();
    trigger.setName("customTrigger");
    trigger.setJobName("report");
    trigger.setStartTime(START);
    scheduler.scheduleJob(trigger);
  }
}
