import sys

import litserve
from network import Network


class Api(litserve.LitAPI):
    def setup(self, device):
        self.network = Network()

    def predict(self, body):
        return self.network.score_columns(body)


if __name__ == "__main__":
    server = litserve.LitServer(Api(api_path="/score"), accelerator="cpu", fast_queue=True)
    server.run(host="127.0.0.1", port=int(sys.argv[1]), log_level="error", generate_client_file=False)
