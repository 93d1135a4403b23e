#!/bin/sh
set -e
mkdir -p state/backups
tar -czf state/backups/settings.tar.gz citrine.yaml holidays.ics bin
echo "Backed up for $CITRINE_SCHEDULED_AT"
