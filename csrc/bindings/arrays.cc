#include "bindings/arrays.h"

#include <pybind11/numpy.h>

#include "base/text.h"
#include "pjrt/readiness.h"

namespace pjrt_bridge::python {
namespace {

// The head of DLPack's DLManagedTensor.
struct DlpackTensor {
  void* data;
  int32_t device_type, device_id;
  int32_t rank;
  uint8_t type_code, type_bits;
  uint16_t lanes;
  int64_t* shape;
  int64_t* strides;  // In elements; null if dense.
  uint64_t byte_offset;
};
// The head of its DLManagedTensorVersioned.
struct VersionedDlpackTensor {
  uint32_t major, minor;
  void *context, *deleter;
  uint64_t flags;
  DlpackTensor tensor;
};
constexpr int kDlpackBfloat = 4;

// NumPy refuses DLPack's bfloat16, so its bits are viewed as uint16. Nothing for any other type.
std::optional<py::array> Bfloat16Bits(py::handle exporter) {
  py::capsule capsule = exporter.attr("__dlpack__")();
  const auto& tensor = *capsule.get_pointer<DlpackTensor>();
  if (tensor.device_type != kDlpackHost.first || tensor.type_code != kDlpackBfloat ||
      tensor.type_bits != 16) {
    return std::nullopt;
  }
  std::vector<int64_t> shape(tensor.shape, tensor.shape + tensor.rank), strides;
  for (int axis = 0; tensor.strides && axis < tensor.rank; ++axis)
    strides.push_back(tensor.strides[axis] * 2);
  const char* data = static_cast<char*>(tensor.data) + tensor.byte_offset;
  if (strides.empty()) return py::array(py::dtype::of<uint16_t>(), shape, data, capsule);
  return py::array(py::dtype::of<uint16_t>(), shape, strides, data, capsule);
}

// dtype.name runs Python code, so NumPy's own types are named from their kind and size.
ElementType TypeOf(const py::dtype& type) {
  constexpr std::pair<char, const char*> kKinds[] = {
      {'i', "int"}, {'u', "uint"}, {'f', "float"}, {'c', "complex"}};
  for (auto [kind, name] : kKinds) {
    if (type.kind() == kind) return ElementTypeNamed(StrCat(name, type.itemsize() * 8));
  }
  return ElementTypeNamed(py::str(type.attr("name")));
}

HostArray Dense(py::array array, ElementType type) {
  if (!(array.flags() & py::array::c_style) || array.dtype().byteorder() == '>') {
    array = array.attr("astype")(array.dtype().attr("newbyteorder")("="), "order"_a = "C");
  }
  return {array,
          array.data(),
          size_t(array.nbytes()),
          {type, {array.shape(), array.shape() + array.ndim()}}};
}

// torch negates and conjugates a view by setting a flag, which DLPack has no place for.
py::object WithFlagsApplied(py::object array) {
  for (const char* method : {"resolve_neg", "resolve_conj"}) {
    if (py::hasattr(array, method)) array = array.attr(method)();
  }
  return array;
}

py::array CopyAs(const py::dtype& type, const Buffer& buffer) {
  WaitFor(buffer);
  py::array array(type, buffer.shape().dimensions);
  void* data = array.mutable_data();
  size_t size = array.nbytes();
  Check(WithoutGil([&] { return buffer.CopyToHost(data, size); }));
  return array;
}

using View = std::shared_ptr<const void>;

StatusOr<View> WaitForView(const Buffer& buffer) {
  WaitFor(buffer);
  return WithoutGil([&] { return buffer.View(); });
}

py::array ViewAs(const py::dtype& type, const Shape& shape, View view) {
  const void* data = view.get();
  py::capsule owner(new View(std::move(view)),
                    [](void* held) { DeleteWithoutGil()(static_cast<View*>(held)); });
  py::array array(type, shape.dimensions, data, owner);
  array.attr("setflags")("write"_a = false);
  return array;
}

}  // namespace

void WaitFor(const Buffer& buffer) {
  WaitInterruptibly(WithoutGil([&] { return internal::WhenReady(buffer); }));
}

HostArray ReadArray(py::handle source) {
  std::string refusal =
      StrCat("Cannot read this ", Py_TYPE(source.ptr())->tp_name, " as an array: ");
  constexpr char kHint[] =
      "Pass an array in host memory of booleans, integers, floats or complex numbers.";
  py::object array = py::reinterpret_borrow<py::object>(source);
  try {
    // A number or a list has no DLPack, and learning that from an exception would be slow.
    if (!py::hasattr(source, "__dlpack__")) {
      array = py::module_::import("numpy").attr("asarray")(source);
    } else if (!py::isinstance<py::array>(source)) {
      py::module_ numpy = py::module_::import("numpy");
      array = WithFlagsApplied(array);
      try {
        if (auto bits = Bfloat16Bits(array)) return Dense(*bits, ElementType::kBfloat16);
        array = numpy.attr("from_dlpack")(array);
      } catch (py::error_already_set& error) {  // It exports no DLPack tensor in host memory.
        if (!error.matches(PyExc_Exception)) throw;
        array = numpy.attr("asarray")(array);
      }
    }
  } catch (py::error_already_set& error) {
    if (!error.matches(PyExc_Exception)) throw;
    Raise(InvalidArgumentError(refusal + std::string(py::str(error.value())), kHint));
  }
  py::dtype dtype = py::array(array).dtype();
  ElementType type = TypeOf(dtype);
  if (type == ElementType::kOther) {
    Raise(InvalidArgumentError(
        StrCat(refusal, "PJRT has no type ", std::string(py::str(dtype)), "."), kHint));
  }
  return Dense(array, type);
}

Buffer Put(const Client& client, py::handle array, const Device& device) {
  HostArray host = ReadArray(array);
  return Unwrap(WithoutGil([&] { return client.Put(host.data, host.size, host.shape, device); }));
}

py::object NumpyType(ElementType type) {
  if (type == ElementType::kOther) {
    Raise(Status(StatusCode::kUnimplemented, "NumPy has no type for this buffer's elements.",
                 "Convert them in the program, to float32 for example."));
  }
  if (type != ElementType::kBfloat16) return py::dtype(ElementTypeName(type));
  if (py::module_::import("importlib.util").attr("find_spec")("ml_dtypes").is_none()) {
    Raise(Status(StatusCode::kUnimplemented, "NumPy has no bfloat16 of its own.",
                 "Run `pip install ml_dtypes`, or convert to float32 in the program."));
  }
  return py::dtype::from_args(py::module_::import("ml_dtypes").attr("bfloat16"));
}

py::object ToNumpy(const Buffer& buffer) { return CopyAs(NumpyType(buffer.shape().type), buffer); }

py::object ToDlpack(const Buffer& buffer) {
  if (buffer.shape().type != ElementType::kBfloat16) return ToNumpy(buffer).attr("__dlpack__")();
  py::capsule capsule = CopyAs(py::dtype::of<uint16_t>(), buffer).attr("__dlpack__")();
  capsule.get_pointer<DlpackTensor>()->type_code = kDlpackBfloat;
  return std::move(capsule);
}

py::object ToNumpyView(const Buffer& buffer, py::handle dtype) {
  py::dtype own = NumpyType(buffer.shape().type);
  if (!dtype.is_none() && !own.equal(dtype)) {
    Raise(InvalidArgumentError(StrCat("Cannot view ", buffer.shape().ToString(), " as ",
                                      std::string(py::str(dtype)), " without a copy."),
                               "Leave copy=False out."));
  }
  return ViewAs(own, buffer.shape(), Unwrap(WaitForView(buffer)));
}

py::object ToDlpackView(const Buffer& buffer, int major_version) {
  // NumPy exports DLPack 1.0 from version 2.1, which we recognise by its new function unstack.
  if (major_version < 1 || !py::hasattr(py::module_::import("numpy"), "unstack")) {
    throw py::buffer_error(
        "Cannot export a read-only view: that needs a reader of DLPack 1.0, and NumPy 2.1. Upgrade "
        "them, or leave copy=False out.");
  }
  StatusOr<View> view = WaitForView(buffer);
  if (view.status().code() == StatusCode::kInvalidArgument) {  // The protocol names the exception.
    throw py::buffer_error(StrCat(view.status().message(), " ", view.status().hint()));
  }
  bool is_bfloat = buffer.shape().type == ElementType::kBfloat16;
  py::dtype type = NumpyType(is_bfloat ? ElementType::kUint16 : buffer.shape().type);
  py::capsule capsule = ViewAs(type, buffer.shape(), Unwrap(std::move(view)))
                            .attr("__dlpack__")("max_version"_a = std::pair(1, 0));
  if (is_bfloat) capsule.get_pointer<VersionedDlpackTensor>()->tensor.type_code = kDlpackBfloat;
  return std::move(capsule);
}

}  // namespace pjrt_bridge::python
