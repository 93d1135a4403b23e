/** The config that `citrine init` writes. It is valid without edits. */
export const STARTER_CONFIG = `# citrine run        starts the scheduler, and reloads this file when it changes
# citrine list       shows every trigger and its next fire time
# citrine plan       shows what an edit would change

# timeZone: Europe/Athens    # this machine's by default
store: state                 # a directory relative to this file, or postgres://user:\${DB_PASSWORD}@host/database

jobs:
  hello:
    command: echo "Hello from Citrine"
    triggers:
      - every: 10s

  # backup:
  #   command: ./backup.sh   # runs in this file's directory
  #   overlap: skip          # or allow, wait, replace
  #   timeout: 1h
  #   retry: 2
  #   triggers:
  #     - cron: "30 2 * * *"
  #       calendar: holidays

  # ping:
  #   http:
  #     url: https://example.com/ping
  #     headers:
  #       authorization: Bearer \${PING_TOKEN}    # read from the environment at each run
  #   triggers:
  #     - every: 5m

# calendars:
#   holidays:
#     type: annual           # or read a file, with ics: holidays.ics
#     exclude: ["01-01", "12-25"]
`;
