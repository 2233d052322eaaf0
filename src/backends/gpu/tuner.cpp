#include "backends/gpu/tuner.hpp"

#include <algorithm>
#include <charconv>
#include <fstream>

namespace marquet::core::gpu {

Launch fastest(const std::vector<Candidate>& candidates, std::string_view device, const Stopwatch& stopwatch,
               const CompileOptions& options) {
  std::vector<Launch> launches{candidates.front()()};
  if (candidates.size() == 1) return launches.front();
  const std::string key = fmt::format("fastest of {} on {}\n{}", candidates.size(), device, launches.front().source);
  if (const auto known = options.cache.find(key)) {
    size_t winner = 0;
    std::from_chars(known->data(), known->data() + known->size(), winner);
    return candidates.at(winner)();
  }

  for (size_t number = 1; number < candidates.size(); ++number) launches.push_back(candidates[number]());
  const std::vector<double> seconds = stopwatch(launches);
  const auto winner = std::ranges::min_element(seconds) - seconds.begin();
  options.cache.store(key, std::to_string(winner));
  if (!options.dump_folder.empty()) {
    std::ofstream log(options.dump_folder + "/tuning.txt", std::ios::app);
    for (size_t number = 0; number < launches.size(); ++number) {
      log << fmt::format("{}\t{:.2f} us\t{}\n", number, seconds[number] * 1e6, launches[number].schedule);
    }
  }
  return launches[winner];
}

}  // namespace marquet::core::gpu
