;; The Clojure side of state-agents.mjs. Prints one JSON line per round.
(let [[sends batch-size rounds] (map parse-long *command-line-args*)
      system (java.lang.management.ManagementFactory/getOperatingSystemMXBean)
      cpu-time #(.getProcessCpuTime ^com.sun.management.OperatingSystemMXBean system)]
  (dotimes [_ rounds]
    (let [counter (agent 0)
          cpu (cpu-time)
          start (System/nanoTime)]
      (dotimes [_ (quot sends batch-size)]
        (dotimes [_ batch-size] (send counter inc))
        (await counter))
      (println (format "{\"count\":%d,\"wallMs\":%s,\"cpuMs\":%s}"
                       @counter (/ (- (System/nanoTime) start) 1e6) (/ (- (cpu-time) cpu) 1e6))))))
(shutdown-agents)
