"""gRPC's interop client on grpcio. It takes interop-client's flags, and a list of cases."""

import argparse
import queue
import time
from pathlib import Path

import grpc
from stubs import ECHO_INITIAL, ECHO_TRAILING, empty, messages, services, zeros

REQUEST_SIZES = [27182, 8, 1828, 45904]
RESPONSE_SIZES = [31415, 9, 2653, 58979]


def large(**fields):
    return messages.SimpleRequest(response_size=314159, payload=zeros(271828), **fields)


LARGE = large()


class Requests(queue.SimpleQueue):
    """A request stream that stays open until it is given None."""

    def __iter__(self):
        return iter(self.get, None)


def asking(request_size, *response_sizes):
    return messages.StreamingOutputCallRequest(
        payload=zeros(request_size),
        response_parameters=[messages.ResponseParameters(size=size) for size in response_sizes],
    )


def expect_failure(action, code, message=None):
    try:
        action()
    except grpc.RpcError as error:
        assert error.code() == code, error
        assert message in (None, error.details()), error
    else:
        raise AssertionError(f"expected {code}")


class Cases:
    def __init__(self, channel):
        self.channel = channel
        self.stub = services.TestServiceStub(channel)

    def empty_unary(self):
        assert self.stub.EmptyCall(empty.Empty()) == empty.Empty()

    def large_unary(self):
        assert self.stub.UnaryCall(LARGE).payload == zeros(314159)

    def client_streaming(self):
        inputs = (messages.StreamingInputCallRequest(payload=zeros(n)) for n in REQUEST_SIZES)
        assert self.stub.StreamingInputCall(inputs).aggregated_payload_size == 74922

    def server_streaming(self):
        replies = self.stub.StreamingOutputCall(asking(0, *RESPONSE_SIZES))
        assert [reply.payload for reply in replies] == [zeros(n) for n in RESPONSE_SIZES]

    def ping_pong(self):
        requests = Requests()
        replies = self.stub.FullDuplexCall(iter(requests))
        for request_size, response_size in zip(REQUEST_SIZES, RESPONSE_SIZES, strict=True):
            requests.put(asking(request_size, response_size))
            assert next(replies).payload == zeros(response_size)
        requests.put(None)
        assert list(replies) == []

    def empty_stream(self):
        assert list(self.stub.FullDuplexCall(iter([]))) == []

    def custom_metadata(self):
        initial = (ECHO_INITIAL, "test_initial_metadata_value")
        trailing = (ECHO_TRAILING, b"\xab\xab\xab")
        _, unary = self.stub.UnaryCall.with_call(LARGE, metadata=[initial, trailing])
        requests = iter([asking(271828, 314159)])
        duplex = self.stub.FullDuplexCall(requests, metadata=[initial, trailing])
        assert [reply.payload for reply in duplex] == [zeros(314159)]
        for call in (unary, duplex):
            assert initial in call.initial_metadata()
            assert trailing in call.trailing_metadata()

    def status_code_and_message(self, message="test status message"):
        status = messages.EchoStatus(code=2, message=message)
        unary = messages.SimpleRequest(response_status=status)
        duplex = iter([messages.StreamingOutputCallRequest(response_status=status)])
        expect_failure(lambda: self.stub.UnaryCall(unary), grpc.StatusCode.UNKNOWN, message)
        expect_failure(
            lambda: list(self.stub.FullDuplexCall(duplex)),
            grpc.StatusCode.UNKNOWN,
            message,
        )

    def special_status_message(self):
        self.status_code_and_message(
            "\t\ntest with whitespace\r\nand Unicode BMP \u263a and non-BMP \U0001f608\t\n"
        )

    def unimplemented_method(self, stub=None):
        call = (stub or self.stub).UnimplementedCall
        expect_failure(lambda: call(empty.Empty()), grpc.StatusCode.UNIMPLEMENTED)

    def unimplemented_service(self):
        self.unimplemented_method(services.UnimplementedServiceStub(self.channel))

    def cancel_after_begin(self):
        call = self.stub.StreamingInputCall.future(iter(Requests()))
        assert call.cancel()
        assert call.code() == grpc.StatusCode.CANCELLED

    def cancel_after_first_response(self):
        requests = Requests()
        requests.put(asking(REQUEST_SIZES[0], RESPONSE_SIZES[0]))
        replies = self.stub.FullDuplexCall(iter(requests))
        assert next(replies).payload == zeros(RESPONSE_SIZES[0])
        replies.cancel()
        expect_failure(lambda: next(replies), grpc.StatusCode.CANCELLED)

    def timeout_on_sleeping_server(self):
        requests = Requests()
        requests.put(asking(REQUEST_SIZES[0]))
        replies = self.stub.FullDuplexCall(iter(requests), timeout=0.001)
        expect_failure(lambda: next(replies), grpc.StatusCode.DEADLINE_EXCEEDED)

    def client_compressed_unary(self):
        def call(expected, compression):
            request = large(expect_compressed={"value": expected})
            assert self.stub.UnaryCall(request, compression=compression).payload == zeros(314159)

        expect_failure(lambda: call(True, None), grpc.StatusCode.INVALID_ARGUMENT)
        call(True, grpc.Compression.Gzip)
        call(False, None)

    # grpcio does not show whether a reply was compressed, so these two check only its contents.
    def server_compressed_unary(self):
        for asked in (True, False):
            reply = self.stub.UnaryCall(large(response_compressed={"value": asked}))
            assert reply.payload == zeros(314159)

    def server_compressed_streaming(self):
        request = asking(0, 31415, 92653)
        request.response_parameters[0].compressed.value = True
        replies = self.stub.StreamingOutputCall(request)
        assert [reply.payload for reply in replies] == [zeros(31415), zeros(92653)]

    def goaway(self):
        self.large_unary()
        time.sleep(1)
        self.large_unary()

    def rst_after_header(self):
        expect_failure(self.large_unary, grpc.StatusCode.INTERNAL)

    def max_streams(self):
        self.large_unary()
        calls = [self.stub.UnaryCall.future(LARGE) for _ in range(10)]
        assert all(call.result().payload == zeros(314159) for call in calls)

    rst_during_data = rst_after_data = rst_after_header
    ping = no_df_padding_sanity_test = large_unary


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--server_host", required=True)
    parser.add_argument("--server_port", required=True)
    parser.add_argument("--test_case", required=True, help="names, separated by commas")
    parser.add_argument("--use_tls", action="store_true")
    parser.add_argument("--ca_file", type=Path)
    flags = parser.parse_args()

    target = f"{flags.server_host}:{flags.server_port}"
    options = [("grpc.enable_http_proxy", 0)]
    if flags.use_tls:
        trust = grpc.ssl_channel_credentials(flags.ca_file.read_bytes())
        channel = grpc.secure_channel(target, trust, options)
    else:
        channel = grpc.insecure_channel(target, options)
    with channel:
        for case in flags.test_case.split(","):
            getattr(Cases(channel), case)()
            print("passed", case)


if __name__ == "__main__":
    main()
