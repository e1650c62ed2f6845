"""A Flower app on messages whose first weights the owner attached. It prints what it is sent."""

from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

import peerd

app = ClientApp()


def reply(message, **records):
    return Message(RecordDict(records), reply_to=message)


@app.train()
def train(message, context):
    print("config:", sorted(message.content["config"].items()), context.node_config)
    arrays = ArrayRecord([a + 1 for a in message.content["arrays"].to_numpy_ndarrays()])
    return reply(message, arrays=arrays, metrics=MetricRecord({"num-examples": 3}))


@app.evaluate()
def evaluate(message, context):
    first = message.content["arrays"].to_numpy_ndarrays()[0].item()
    return reply(message, metrics=MetricRecord({"num-examples": 3, "first": first}))


final = peerd.flower.run(app, node_config={"partition-id": 4})
print("final:", [array.item() for array in final.to_numpy_ndarrays()])
