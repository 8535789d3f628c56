# kpcamon-agent: where the data comes from. Whatever changes a score is in the model file.
# Test an edit with `kpcamon-agent check --config agent.yaml`, see what arrives with `probe`,
# and apply it with `systemctl reload kpcamon-agent`. Paths are relative to this file.

mqtt:
  url: mqtt://127.0.0.1:1883        # or mqtts://, ws://, wss://
  # username: kpcamon
  # password_file: /etc/credstore/kpcamon-password
  # ca_file: plant-ca.pem           # for mqtts and wss; by default the system's CAs
  # cert_file: client.pem
  # key_file: /etc/credstore/kpcamon-client.key
  # persistent_session: true        # the broker keeps QoS 1 data while the agent restarts
  # publish_to: kpcamon/gateway-1   # each asset's state, level and blame, for SCADA or Node-RED

metrics:
  listen: 127.0.0.1:9753            # 0.0.0.0:9753 opens it to the network

assets:
  # A JSON object keyed by sensor name, such as {"time": 1767225600, "flow": 12.5, "oil": 61.4}.
  # The time is optional.
  - name: pump
    model: pump.onnx
    topic: plant/pump

  # One value per topic. `sensors` is needed only for those that differ from the training data.
  # - name: mill
  #   model: mill.onnx
  #   topic: plant/mill/{sensor}
  #   sensors:
  #     oil_temp: {tag: TT_104, scale: 0.1}
  #     valve: {map: {open: 1, shut: 0}, hold: forever}
  #     power: {topic: tele/mill/SENSOR, path: ENERGY.Power}

  # Many like machines with one model, each named by its topic.
  # - model: fan.onnx
  #   topic: plant/fans/{asset}

  # One machine on a gateway's shared topic.
  # The formats are json, umh, kepware, neuron, opcua, telegraf, influx, senml and sparkplug.
  # - name: chiller
  #   model: chiller.onnx
  #   topic: /neuron/mqtt
  #   format: neuron
  #   where: {node: chiller2}

  # A Sparkplug B device.
  # - name: kiln
  #   model: kiln.onnx
  #   topic: spBv1.0/plant/DDATA/edge1/kiln
  #   rebirth: true                 # may publish a rebirth request to the edge node
