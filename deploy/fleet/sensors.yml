# One line a sensor. A name that is not the sensor's own host name must be among its web.names.
- targets:
    - hall.local:80
    - lobby.local:80
