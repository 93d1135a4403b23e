timeZone: Europe/Athens
store: state
broker: stomp://127.0.0.1:61613

pools:
  office: [cm1, cm2, cm3]

launches:
  # Once a night, on whichever host is idle.
  Nightly:
    application: shop
    pool: office
    mode: any
    triggers:
      - cron: "0 0 3 * * ?"
    agents:
      - agentId: SalesReport
        maxExecutionTime: 600
        parameters: { days: "1" }
      - agentId: PurgeCarts
        maxExecutionTime: 60

  # Always running, each on exactly one host.
  Orders:
    application: shop
    pool: office
    mode: any
    asap: true
    agents:
      - agentId: TakeOrder
        agentType: JMS
        maxExecutionTime: 30
        jmsQueueConfig: { queueName: shop.orders }
  Prices:
    application: shop
    pool: office
    mode: any
    asap: true
    agents:
      - agentId: Poll
        parameters: { feed: prices }
  Stock:
    application: shop
    pool: office
    mode: any
    asap: true
    agents:
      - agentId: Poll
        parameters: { feed: stock }

  # Always running, on every host.
  Cache:
    application: shop
    pool: office
    mode: many
    asap: true
    agents:
      - agentId: Poll
        parameters: { feed: cache }
