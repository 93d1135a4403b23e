"""Reads a JSON array of {rule, start, limit} from stdin, and writes python-dateutil's occurrences of each.

dateutil searches to the year 9999 for a rule with no further occurrence, so each rule has a CPU time limit. `isComplete`
is false if the limit ended the search.
"""
import json
import signal
import sys
from datetime import datetime

from dateutil.rrule import rrulestr

TIME_LIMIT_SECONDS = 0.02


def raise_timeout(*_):
    raise TimeoutError


def expand_rule(case):
    times = []
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, TIME_LIMIT_SECONDS)
        try:
            for time in rrulestr(case["rule"], dtstart=datetime.fromisoformat(case["start"])):
                times.append(time.isoformat() + "Z")
                if len(times) == case["limit"]:
                    break
        except ValueError as error:
            # dateutil raises these for an INTERVAL that never meets the BY parts, and past the year 9999.
            if "empty" not in str(error) and "year" not in str(error):
                raise
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    except TimeoutError:
        return {"times": times, "isComplete": False}
    return {"times": times, "isComplete": True}


signal.signal(signal.SIGVTALRM, raise_timeout)
json.dump([expand_rule(case) for case in json.load(sys.stdin)], sys.stdout)
