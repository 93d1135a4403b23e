#!/bin/sh
# A placeholder for the real work. The fire id is the same on every attempt, so it can serve as a batch number.
echo "Sent invoice batch $CITRINE_FIRE_ID"
