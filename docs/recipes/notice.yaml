# A Home Assistant automation: a notice for every change of expression.
alias: Tell each change
triggers:
  - trigger: state
    entity_id: event.emosense_kitchen_change
    # An entity that comes back shows its last event again, which is no new event.
    not_from: unavailable
    not_to: [unavailable, unknown]
actions:
  - action: persistent_notification.create
    data:
      message: "Kitchen: {{ trigger.to_state.attributes.event_type }}"
mode: queued
