"""The rival of benchmarks/agent.py: what one would write with paho, json and scikit-learn.

It scores T² and SPE only, with no lags, drift, blame or state.
Usage: python rival_script.py TRAINING.npy BROKER_PORT METRICS_PORT
"""

import json
import sys

import numpy as np
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion
from prometheus_client import Counter, Gauge, start_http_server
from sklearn.decomposition import KernelPCA
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import StandardScaler


def main(training_file: str, broker_port: str, metrics_port: str) -> None:
    training = np.load(training_file)
    scaler = StandardScaler().fit(training)
    scaled = scaler.transform(training)
    gamma = 1 / (10 * training.shape[1])
    kpca = KernelPCA(50, kernel="rbf", gamma=gamma).fit(scaled)
    variance, grand_mean = kpca.eigenvalues_ / len(scaled), rbf_kernel(scaled, gamma=gamma).mean()
    t2, spe, windows = Gauge("t2", "T²"), Gauge("spe", "SPE"), Counter("windows", "Windows")
    connected = Gauge("mqtt_connected", "Subscribed")

    def on_message(_client, _data, message):
        row = scaler.transform(
            [[value for key, value in json.loads(message.payload).items() if key != "time"]]
        )
        scores = kpca.transform(row)[0]
        t2.set((scores**2 / variance).sum())
        kernel_mean = np.exp(-gamma * ((scaled - row) ** 2).sum(axis=1)).mean()
        spe.set(1 - 2 * kernel_mean + grand_mean - scores @ scores)
        windows.inc()

    client = Client(CallbackAPIVersion.VERSION2)
    client.on_message = on_message
    client.on_connect = lambda *_: client.subscribe("plant/#")
    client.on_subscribe = lambda *_: connected.set(1)
    client.connect("127.0.0.1", int(broker_port))
    start_http_server(int(metrics_port), "127.0.0.1")
    client.loop_forever()


if __name__ == "__main__":
    main(*sys.argv[1:])
