import numpy as np
from mlserver import MLModel
from mlserver.types import InferenceResponse, ResponseOutput
from network import Network


class Model(MLModel):
    async def load(self):
        self.network = Network()
        return True

    async def predict(self, payload):
        context, candidates, numbers = payload.inputs
        values, count = candidates.data.root, candidates.shape[1]
        columns = [values[start : start + count] for start in range(0, len(values), count)]
        pctr = self.network.score(
            context.data.root, columns, np.array(numbers.data.root, np.float32).reshape(count, -1)
        )
        output = ResponseOutput(name="pctr", shape=[count], datatype="FP32", data=pctr.tolist())
        return InferenceResponse(model_name=self.name, outputs=[output])
