# `citrine import crontab` wrote the first draft of this file. The comments mark what cron could not do.
timeZone: Europe/Berlin

# From MAILTO. Set SMTP_URL, such as smtp://localhost, and check it with `citrine notify --test`.
notify:
  - mail: { to: ops@example.com, smtp: "${SMTP_URL}" }

calendars:
  holidays:
    ics: holidays.ics

jobs:
  check-disk:
    command: bin/check-disk.sh
    triggers:
      - cron: "*/15 * * * *"
        misfire: do-nothing

  backup:
    command: bin/backup.sh
    overlap: skip # never two at once
    timeout: 2h
    retry: { attempts: 3, delay: 10m }
    expectSuccessWithin: 26h # else it is reported as overdue, even if it hangs
    triggers:
      - cron: "30 2 * * *" # runs late if the server was down at that time

  send-invoices:
    command: bin/send-invoices.sh
    recover: false # never twice, even after a crash
    triggers:
      - cron: "0 7 * * 1-5"
        calendar: holidays # working days only

  say-up:
    command: echo "Up since $(date +%F)"
    runAtStart: true
