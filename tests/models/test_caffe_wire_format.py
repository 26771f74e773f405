"""The reader against Google's protobuf library, given the same part of `caffe.proto`."""

import numpy as np
import pytest
from google.protobuf import descriptor_pb2, message_factory

from bmc import BmcError
from bmc.models.caffe import read_blob, read_caffemodel

# message: {field: (number, type)}. A type in brackets repeats.
SCHEMA = {
    "Shape": {"dim": (1, "[int64]")},
    "Blob": {
        "num": (1, "int32"),
        "channels": (2, "int32"),
        "height": (3, "int32"),
        "width": (4, "int32"),
        "data": (5, "[float]"),
        "diff": (6, "[float]"),
        "shape": (7, "Shape"),
        "double_data": (8, "[double]"),
    },
    "Layer": {"name": (1, "string"), "loss_weight": (5, "[float]"), "blobs": (7, "[Blob]")},
    "LegacyLayer": {"name": (4, "string"), "blobs": (6, "[Blob]")},
    "Net": {
        "layers": (2, "[LegacyLayer]"),
        "input_dim": (4, "[int32]"),
        "layer": (100, "[Layer]"),
    },
}
VALUES = np.random.default_rng(0).normal(size=(2, 3, 130, 1)).astype(np.float32)


def empty_net(packed=True):
    Field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="caffe.proto", package="caffe")
    for message_name, fields in SCHEMA.items():
        message = file.message_type.add(name=message_name)
        for name, (number, declared) in fields.items():
            kind = declared.strip("[]")
            label = Field.LABEL_OPTIONAL if kind == declared else Field.LABEL_REPEATED
            field = message.field.add(name=name, number=number, label=label)
            if kind in SCHEMA:
                field.type, field.type_name = Field.TYPE_MESSAGE, f".caffe.{kind}"
            else:
                field.type = Field.Type.Value(f"TYPE_{kind.upper()}")
                field.options.packed = packed and kind != declared
    return message_factory.GetMessages([file])["caffe.Net"]()


@pytest.mark.parametrize("packed", [True, False])
@pytest.mark.parametrize("data", ["data", "double_data"])
def test_what_protobuf_writes_is_read_back(packed, data, tmp_path):
    values = {data: VALUES.ravel().tolist(), "diff": [1.0]}
    net = empty_net(packed)
    net.input_dim.append(-1)  # the longest number, of ten bytes
    net.layers.add(name="old").blobs.add(num=2, channels=3, height=130, width=1, **values)
    net.layer.add(name="relu", loss_weight=[0.5])
    blob = net.layer.add(name="né").blobs.add(shape={"dim": VALUES.shape}, **values)
    path = tmp_path / "file"
    path.write_bytes(net.SerializeToString())
    np.testing.assert_equal(read_caffemodel(path), {"old": [VALUES], "né": [VALUES]})
    path.write_bytes(blob.SerializeToString())
    np.testing.assert_array_equal(read_blob(path), VALUES, strict=True)


def test_a_file_cut_anywhere_or_padded_with_zeros_is_refused(tmp_path):
    net = empty_net()
    net.layer.add(name="fc").blobs.add(shape={"dim": [40]}, data=range(40))
    whole, path = net.SerializeToString(), tmp_path / "file"
    for content in [*(whole[:end] for end in range(len(whole))), whole + bytes(64)]:
        path.write_bytes(content)
        with pytest.raises(BmcError, match="cut short"):
            read_caffemodel(path)
        with pytest.raises(BmcError, match="cut short"):
            read_blob(path)


@pytest.mark.real_data
def test_a_file_that_caffe_wrote_reads_as_in_protobuf(real_data):
    path = real_data / "weights/mtcnn_det1.caffemodel"
    expected = {
        layer.name: [np.float32(blob.data).reshape(blob.shape.dim) for blob in layer.blobs]
        for layer in empty_net().FromString(path.read_bytes()).layer
        if layer.blobs
    }
    assert expected
    np.testing.assert_equal(read_caffemodel(path), expected)
