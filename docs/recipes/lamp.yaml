# A Home Assistant automation: anyone smiling for two seconds turns the lamp on.
alias: Smile for light
triggers:
  - trigger: state
    entity_id: binary_sensor.emosense_kitchen_anyone_happy
    to: "on"
    for:
      milliseconds: 1750  # a little under two seconds, since a smile takes a moment to be recognised
actions:
  - action: light.turn_on
    target:
      entity_id: light.lamp
