#include "testing.h"

namespace pjrt_bridge {

StatusOr<int> Doubled(StatusOr<std::unique_ptr<int>> input, const Status& gate) {
  PJRT_BRIDGE_RETURN_IF_ERROR(gate);
  PJRT_BRIDGE_ASSIGN_OR_RETURN(std::unique_ptr<int> value, std::move(input));
  return *value * 2;
}

BOOST_AUTO_TEST_CASE(PrintsCodeMessageAndHint) {
  BOOST_TEST(NotFoundError("No GPU.", "Use cpu.").ToString() == "NOT_FOUND: No GPU.\nUse cpu.");
  BOOST_TEST(Status(StatusCode::kUnauthenticated, "x").ToString() == "UNAUTHENTICATED: x");
  BOOST_TEST(OkStatus().ToString() == "OK");
  BOOST_TEST(OkStatus().message().empty());
}

BOOST_AUTO_TEST_CASE(MacrosPassValuesOnAndErrorsUp) {
  BOOST_TEST(Must(Doubled(std::make_unique<int>(4), OkStatus())) == 8);
  BOOST_TEST(Fails(Doubled(NotFoundError("a"), OkStatus()).status(), StatusCode::kNotFound, "a"));
  BOOST_TEST(
      Fails(Doubled(nullptr, UnavailableError("b")).status(), StatusCode::kUnavailable, "b"));
}

BOOST_AUTO_TEST_CASE(OkWithoutAValueIsAnError) {
  BOOST_TEST(Fails(StatusOr<int>(OkStatus()).status(), StatusCode::kInternal, "no value"));
}

BOOST_AUTO_TEST_CASE(ShapesRefuseImpossibleSizes) {
  BOOST_TEST(*(Shape{ElementType::kComplex64, {2, 3}}.ByteSize()) == 48u);
  BOOST_TEST(!(Shape{ElementType::kInt8, {-1}}.ByteSize()));
  BOOST_TEST(!(Shape{ElementType::kInt8, {int64_t{1} << 40, int64_t{1} << 40}}.ByteSize()));
}

}  // namespace pjrt_bridge
