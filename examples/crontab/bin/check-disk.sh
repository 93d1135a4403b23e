#!/bin/sh
df -P . | awk 'NR == 2 { print "The disk is " $5 " full" }'
