#!/bin/bash
# Logs each change of the trigger and the blink intervals of /sys/class/leds/ACT.
set -eu
log_path=/var/log/activity-led.log
modprobe --all leds-gpio ledtrig-timer
cd /sys/class/leds/ACT
mkfifo /run/activity-led
previous=
while true; do
    read -r triggers <trigger
    state=${triggers#*[} state=${state%]*}
    if { read -r on <delay_on && read -r off <delay_off; } 2>/dev/null; then state+=" $on $off"; fi
    [[ $state = "$previous" ]] || { echo "$state" >>$log_path; sync $log_path; }
    previous=$state
    read -rt 2 <>/run/activity-led || true # sleeps without starting a process
done
