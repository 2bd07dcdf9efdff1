// A log-log plot, with a line for each method.
#include <algorithm>
#include <cmath>
#include <sstream>

#include "results.hpp"
#include "table.hpp"

namespace ferry::bench {
namespace {

constexpr double page_width = 860, page_height = 520;
constexpr double plot_left = 90, plot_right = 710, plot_top = 85, plot_bottom = 455;

// Keeps to printable ASCII, since XML has no way to hold control characters or broken UTF-8.
std::string escaped(std::string_view text) {
  std::string result;
  for (const char letter : text) {
    if (letter == '<' || letter == '>' || letter == '&') {
      result.append("&#").append(std::to_string(int{letter})).append(";");
    } else {
      result += letter >= ' ' && letter <= '~' ? letter : '?';
    }
  }
  return result;
}

// From base^first to base^last, between two places on the page.
struct LogScale {
  LogScale(double base, double least, double most, double from, double to)
      : base(base),
        from(from),
        to(to),
        first(static_cast<int>(std::floor(exponent(least)))),
        last(std::max(first + 1, static_cast<int>(std::ceil(exponent(most))))) {}

  double exponent(double value) const { return std::log2(value) / std::log2(base); }
  double place(double value) const { return from + (to - from) * (exponent(value) - first) / (last - first); }

  double base, from, to;
  int first, last;
};

std::string size_label(int exponent) {
  return std::to_string(1 << exponent % 10) +
         std::array{" B", " KiB", " MiB", " GiB"}.at(static_cast<std::size_t>(exponent / 10));
}

std::string power_of_ten(int exponent) {
  const auto zeros = static_cast<std::size_t>(std::abs(exponent));
  return exponent >= 0 ? std::string("1").append(zeros, '0')
                       : std::string("0.").append(zeros - 1, '0').append("1");
}

// No logarithm places 0 bytes, and a figure for wrong data is no result.
bool can_plot(const Row& row) { return row.bytes > 0 && row.wrong_data.empty(); }

class Plot {
 public:
  explicit Plot(const Results& results) : results_(results) {}

  std::string draw() {
    svg_ << "<svg xmlns='http://www.w3.org/2000/svg' width='" << page_width << "' height='" << page_height
         << "' viewBox='0 0 " << page_width << ' ' << page_height
         << "' font-family='sans-serif' font-size='13'>\n"
         << "<rect width='100%' height='100%' fill='white'/>\n";
    draw_titles();
    std::vector<double> sizes, values;
    for (const Row& row : results_.rows) {
      if (!can_plot(row)) continue;
      sizes.push_back(static_cast<double>(row.bytes));
      for (const Figure& figure : row.figures) values.push_back(figure.value);
    }
    if (!sizes.empty()) {
      const auto [least, most] = std::minmax_element(values.begin(), values.end());
      const LogScale x(2, sizes.front(), sizes.back(), plot_left, plot_right),
          y(10, *least, *most, plot_bottom, plot_top);
      draw_grid(x, y);
      for (std::size_t i = 0; i < results_.methods.size(); ++i) draw_series(i, x, y);
    }
    svg_ << "</svg>\n";
    return svg_.str();
  }

 private:
  void text(double x, double y, std::string_view content, const char* style) {
    svg_ << "<text x='" << x << "' y='" << y << "' " << style << '>' << escaped(content) << "</text>\n";
  }

  void line(double x1, double y1, double x2, double y2, const char* style) {
    svg_ << "<path d='M" << x1 << ' ' << y1 << 'L' << x2 << ' ' << y2 << "' " << style << "/>\n";
  }

  void draw_titles() {
    const Test& test = *results_.options.test;
    const std::string gpu = results_.simulated ? "simulated GPU: the times mean nothing" : results_.gpu;
    text(plot_left, 30,
         std::string(test.title) + ", " + std::to_string(results_.ranks) +
             (results_.ranks == 1 ? " rank" : " ranks"),
         "font-size='18' font-weight='bold'");
    text(plot_left, 51, describe_placement(results_), "fill='#555'");
    text(plot_left, 69, gpu.empty() ? results_.mpi : results_.mpi + "; " + gpu, "fill='#555'");
    text((plot_left + plot_right) / 2, plot_bottom + 48, "Size (bytes)", "text-anchor='middle'");
    text(-(plot_top + plot_bottom) / 2, 22,
         test.metric == Metric::latency ? "Latency (us)" : "Bandwidth (MB/s)",
         "text-anchor='middle' transform='rotate(-90)'");
  }

  void draw_grid(const LogScale& x, const LogScale& y) {
    for (int exponent = y.first; exponent <= y.last; ++exponent) {
      const double decade = std::pow(10, exponent), place = y.place(decade);
      for (int times = 2; times < 10 && exponent < y.last; ++times)
        line(plot_left, y.place(times * decade), plot_right, y.place(times * decade), "stroke='#f0f0f0'");
      line(plot_left, place, plot_right, place, "stroke='#ccc'");
      text(plot_left - 8, place + 4, power_of_ten(exponent), "text-anchor='end'");
    }
    constexpr int most_labels = 12;
    for (int exponent = x.first; exponent <= x.last; exponent += (x.last - x.first) / most_labels + 1) {
      const double place = x.place(std::exp2(exponent));
      line(place, plot_top, place, plot_bottom + 4, "stroke='#ccc'");
      text(place, plot_bottom + 20, size_label(exponent), "text-anchor='middle' font-size='12'");
    }
    line(plot_left, plot_bottom, plot_right, plot_bottom, "stroke='#333'");
    line(plot_left, plot_bottom, plot_left, plot_top, "stroke='#333'");
  }

  // The methods differ in dashes as well as in colour.
  void draw_series(std::size_t index, const LogScale& x, const LogScale& y) {
    const Method method = results_.methods[index];
    const char* const colour =
        std::array{"#0072b2", "#d55e00", "#009e73"}.at(static_cast<std::size_t>(method));
    const char* const dashes = std::array{"none", "7 4", "2 3"}.at(static_cast<std::size_t>(method));
    svg_ << "<g fill='" << colour << "' stroke='" << colour << "' stroke-width='2' stroke-dasharray='"
         << dashes << "'>\n";
    std::ostringstream points;
    for (const Row& row : results_.rows) {
      if (!can_plot(row)) continue;
      const double across = x.place(static_cast<double>(row.bytes)), down = y.place(row.figures[index].value);
      points << across << ',' << down << ' ';
      svg_ << "<circle cx='" << across << "' cy='" << down << "' r='3' stroke='none'/>\n";
    }
    svg_ << "<polyline fill='none' points='" << points.str() << "'/>\n";
    const double legend = plot_top + 10 + 24 * static_cast<double>(index);
    line(plot_right + 20, legend, plot_right + 52, legend, "");
    svg_ << "</g>\n";
    text(plot_right + 60, legend + 4, label_of(method), "");
  }

  const Results& results_;
  std::ostringstream svg_;
};

}  // namespace

std::string as_svg(const Results& results) { return Plot(results).draw(); }

}  // namespace ferry::bench
