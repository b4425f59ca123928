#include <sys/syscall.h>

#include <list>
#include <thread>

#include "bindings/bind.h"

namespace pjrt_bridge::python {
namespace {

using Results = std::vector<std::vector<Buffer>>;

// An Executable, with the client that turns arrays among its arguments into buffers.
struct Program {
  std::shared_ptr<Client> client;
  Executable executable;
  bool may_loop;
};

// The arguments of one run. `buffers` points into the other two.
struct Arguments {
  std::vector<py::tuple> given;  // Our own copy, so that no thread drops a buffer meanwhile.
  std::list<Buffer> uploaded;
  std::vector<std::vector<const Buffer*>> buffers;
};

Arguments Gather(const Program& program, std::vector<py::tuple> lists) {
  const std::vector<Device>& devices = program.executable.devices();
  Arguments arguments{std::move(lists), {}, {}};
  arguments.buffers.resize(arguments.given.size());
  if (arguments.given.size() != devices.size()) return arguments;  // The core refuses that.
  for (size_t replica = 0; replica < devices.size(); ++replica) {
    for (py::handle argument : arguments.given[replica]) {
      py::detail::make_caster<Buffer> buffer;
      if (!argument.is_none() && buffer.load(argument, false)) {
        arguments.buffers[replica].push_back(buffer);
      } else {
        arguments.uploaded.push_back(Put(*program.client, argument, devices[replica]));
        arguments.buffers[replica].push_back(&arguments.uploaded.back());
      }
    }
  }
  return arguments;
}

struct Attempt {
  Arguments arguments;
  std::future<StatusOr<Results>> outcome;
};

// A plugin may run a whole loop before it returns, so that call is left to a thread. After Ctrl-C
// the thread still reads its arguments; they are kept until a later call finds it finished.
StatusOr<Results> RunInterruptibly(const Executable& executable, Arguments arguments) {
  static auto& abandoned = *new std::list<Attempt>();  // Only the main thread comes here.
  std::list<Attempt> finished;  // Dropped last, as that can run Python code, and so this again.
  for (auto attempt = abandoned.begin(); attempt != abandoned.end();) {
    auto current = attempt++;
    if (IsReadyWithin(current->outcome, 0)) finished.splice(finished.end(), abandoned, current);
  }
  std::packaged_task<StatusOr<Results>()> task(
      [executable, buffers = arguments.buffers] { return executable.Run(buffers); });
  Attempt attempt{std::move(arguments), task.get_future()};
  std::thread(std::move(task)).detach();
  try {
    WaitInterruptibly(attempt.outcome);
  } catch (const py::error_already_set&) {
    abandoned.push_back(std::move(attempt));
    throw;
  }
  return attempt.outcome.get();
}

Results Run(const Program& program, std::vector<py::tuple> lists) {
  Arguments arguments = Gather(program, std::move(lists));
  if (program.may_loop && syscall(SYS_gettid) == getpid()) {  // Only this thread gets Ctrl-C.
    return Unwrap(RunInterruptibly(program.executable, std::move(arguments)));
  }
  return Unwrap(WithoutGil([&] { return program.executable.Run(arguments.buffers); }));
}

}  // namespace

py::object WrapExecutable(std::shared_ptr<Client> client, Executable executable,
                          std::string_view program) {
  bool may_loop = program.find("while") != program.npos;
  return py::cast(Program{std::move(client), std::move(executable), may_loop});
}

void BindExecutable(py::module_& module) {
  py::class_<Shape>(module, "_ArrayType", "The shape and dtype of a program's input or output.")
      .def_property_readonly(
          "shape", [](const Shape& shape) { return py::tuple(py::cast(shape.dimensions)); })
      .def_property_readonly("dtype", [](const Shape& shape) { return NumpyType(shape.type); })
      .def("__eq__", &Shape::operator==, py::is_operator())
      .def("__hash__", [](const Shape& shape) { return py::hash(py::str(shape.ToString())); })
      .def("__repr__", &Shape::ToString);
  py::class_<Program, Holder<Program>>(module, "Executable",
                                       "A compiled program, one replica per device.")
      .def_property_readonly(
          "inputs", [](const Program& program) { return Unwrap(program.executable.inputs()); },
          "What one replica takes. Each has `shape` and `dtype`.")
      .def_property_readonly(
          "outputs", [](const Program& program) { return Unwrap(program.executable.outputs()); },
          "What one replica returns. Each has `shape` and `dtype`.")
      .def(
          "__call__",
          [](const Program& program, py::args args) { return std::move(Run(program, {args})[0]); },
          "Starts a program of one device on buffers or arrays, and returns its results.")
      .def(
          "run",
          [](const Program& program, py::handle args_per_device) {
            std::vector<py::tuple> lists;
            for (py::handle list : ToList(args_per_device, "args_per_device")) {
              lists.emplace_back(ToList(list, "Each entry of args_per_device"));
            }
            return Run(program, std::move(lists));
          },
          "args_per_device"_a, "Takes and returns one list per device.");
}

}  // namespace pjrt_bridge::python
