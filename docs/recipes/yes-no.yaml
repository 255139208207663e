# A Home Assistant automation: it asks whoever looks at the sensor a question, and takes a nod or a shake as the answer.
# First make three rules on the page: someone_looks, nod, and shake.
alias: Ask about the light
triggers:
  - trigger: state
    entity_id: binary_sensor.emosense_kitchen_rule_someone_looks
    from: "off"
    to: "on"
actions:
  - action: persistent_notification.create  # or tts.speak
    data:
      message: Turn the light on? Nod or shake your head.
  - wait_for_trigger:
      - trigger: state
        entity_id: binary_sensor.emosense_kitchen_rule_nod
        to: "on"
        id: "yes"
      - trigger: state
        entity_id: binary_sensor.emosense_kitchen_rule_shake
        to: "on"
    timeout: 15
    continue_on_timeout: false
  - condition: template
    value_template: "{{ wait.trigger.id == 'yes' }}"
  - action: light.turn_on
    target:
      entity_id: light.ceiling
max_exceeded: silent
