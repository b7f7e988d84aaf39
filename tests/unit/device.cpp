#include "tegula/device.hpp"

#include "base/internals.hpp"
#include "support/failures.hpp"
#include "support/scoped_variable.hpp"

namespace tegula {
namespace {

using testing::fails_with;
using testing::ScopedVariable;

TEST(Device, EveryListedDeviceOpensOrSaysWhyNot) {
  std::vector<std::string> names;
  for (const DeviceInfo& device : devices()) {
    EXPECT_NE(device.description, "");
    if (device.available) names.push_back(Device(device.name).name());
    else EXPECT_THAT([&] { return Device(device.name); }, fails_with(ErrorKind::device, device.description));
  }
  EXPECT_THAT(names, ::testing::IsSupersetOf({"cpu", "interp", "sim:cube", "sim:mlu270", "sim:rcar-v3h"}));
}

TEST(Device, TheNameComesFromTheCallerThenTheEnvironment) {
  const ScopedVariable empty("TEGULA_DEVICE", "");
  EXPECT_EQ(Device().name(), "cpu");
  const ScopedVariable from_a_windows_file("TEGULA_DEVICE", "interp\r");
  EXPECT_EQ(Device().name(), "interp");
  EXPECT_EQ(Device("cpu").name(), "cpu");
}

TEST(Device, AnUnknownNameListsTheOthers) {
  EXPECT_THAT([] { Device("npu:0"); },
              fails_with(ErrorKind::device, "unknown device \"npu:0\"; the devices are cpu, interp"));
  const ScopedVariable name("TEGULA_DEVICE", "gpu");
  EXPECT_THAT([] { Device{}; }, fails_with(ErrorKind::device, "\"gpu\" in TEGULA_DEVICE"));
}

TEST(Device, OnlyVisibleDevicesOpenOrAreListed) {
  const ScopedVariable unset("TEGULA_DEVICE", nullptr);
  const ScopedVariable visible("TEGULA_VISIBLE_DEVICES", " sim:cube, interp,,sim:absent.toml,interp\r");
  using ::testing::_, ::testing::FieldsAre;
  EXPECT_THAT(devices(), ::testing::ElementsAre(FieldsAre("sim:cube", true, _), FieldsAre("interp", true, _),
                                                FieldsAre("sim:absent.toml", false, ::testing::HasSubstr("No such"))));
  EXPECT_EQ(Device().name(), "sim:cube");
  EXPECT_EQ(Device("interp").name(), "interp");
  EXPECT_THAT([] { Device("cpu"); },
              fails_with(ErrorKind::device, "\"cpu\" is hidden: TEGULA_VISIBLE_DEVICES allows only sim:cube, interp"));
  const ScopedVariable name("TEGULA_DEVICE", "cpu");
  EXPECT_THAT([] { Device{}; }, fails_with(ErrorKind::device, "\"cpu\" in TEGULA_DEVICE is hidden"));
}

TEST(Device, AMisspeltVisibleDeviceIsAnError) {
  const ScopedVariable visible("TEGULA_VISIBLE_DEVICES", "cpu,gpu");
  const auto unknown = fails_with(ErrorKind::device, "unknown device \"gpu\" in TEGULA_VISIBLE_DEVICES");
  EXPECT_THAT([] { Device("cpu"); }, unknown);
  EXPECT_THAT([] { devices(); }, unknown);
}

TEST(Device, OptionsComeFromTheCallerThenTheEnvironment) {
  const ScopedVariable threads("TEGULA_THREADS", " 3 ");
  const ScopedVariable bits("TEGULA_VECTOR_BITS", "128");
  const ScopedVariable registers("TEGULA_VECTOR_REGISTERS", "12");
  const Device device("cpu");
  EXPECT_EQ(device.threads(), 3);
  EXPECT_EQ(device.target().lanes, 4);
  EXPECT_EQ(device.target().vector_registers, 12);
  const Device chosen("cpu", {.threads = 5, .vector_bits = 512});
  EXPECT_EQ(chosen.threads(), 5);
  EXPECT_EQ(chosen.target().lanes, 16);
}

TEST(Device, DevicesOfOneShapeShareABackEnd) {
  const auto backend = [](DeviceOptions options) {
    const Device device("cpu", options);
    return detail::Internals::backend(device);
  };
  EXPECT_EQ(backend({.threads = 1}), backend({.threads = 2}));
  EXPECT_EQ(backend({}), backend({.vector_bits = 32 * Device("cpu").target().lanes}));
  EXPECT_NE(backend({.vector_bits = 128}), backend({.vector_bits = 256}));
}

TEST(Device, BadSettingsAreNamed) {
  const std::pair<const char*, std::string> settings[] = {
      {"TEGULA_THREADS", "two"},         {"TEGULA_THREADS", "-1"},      {"TEGULA_THREADS", "2x"},
      {"TEGULA_THREADS", "99999999999"}, {"TEGULA_VECTOR_BITS", "100"}, {"TEGULA_VECTOR_REGISTERS", "33"}};
  for (const auto& [name, value] : settings) {
    const ScopedVariable setting(name, value.c_str());
    EXPECT_THAT([] { Device("interp"); }, fails_with(ErrorKind::argument, std::string(name) + " must be"));
    EXPECT_THAT([] { Device("interp"); }, fails_with(ErrorKind::argument, "got \"" + value + '"'));
  }
  EXPECT_THAT([] { Device("interp", {.vector_bits = 64}); },
              fails_with(ErrorKind::argument, "vector_bits must be 128, 256 or 512, got 64"));
}

}  // namespace
}  // namespace tegula
