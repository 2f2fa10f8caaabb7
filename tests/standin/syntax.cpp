#include "syntax.h"

#include <algorithm>
#include <charconv>

namespace standin {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }

bool is_word(char c) {
  return is_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || c == '.' ||
         c == '%' || c == '$';
}

}  // namespace

std::vector<Token> tokenize(std::string_view ptx) {
  // In a cubin, lines end with a null byte.
  constexpr std::string_view kLineEnds("\n\0", 2);
  std::vector<Token> tokens;
  int line = 1;
  for (size_t at = 0; at < ptx.size();) {
    const char c = ptx[at];
    size_t end = at + 1;
    if (c == '\n' || c == '\0') {
      ++line;
    } else if (c == '/' && ptx.substr(at, 2) == "//") {
      end = ptx.find_first_of(kLineEnds, at);
    } else if (c == '/' && ptx.substr(at, 2) == "/*") {
      end = std::min(ptx.find("*/", at), ptx.size()) + 2;
    } else if (c > ' ') {
      while (is_word(c) && end < ptx.size()) {
        if (is_word(ptx[end])) {
          ++end;
        } else if (ptx.substr(end, 2) == "::") {
          end += 2;
        } else {
          break;
        }
      }
      tokens.push_back({ptx.substr(at, end - at), line});
    }
    at = end;
  }
  tokens.push_back({{}, line + 1});
  return tokens;
}

std::optional<Type> parse_type(std::string_view name) {
  if (name == "pred") return Type{'p', 1};
  if (name.size() < 2 || std::string_view("busf").find(name[0]) == name.npos) return {};
  int bits = 0;
  if (std::from_chars(name.data() + 1, name.data() + name.size(), bits).ptr !=
      name.data() + name.size())
    return {};
  return Type{name[0], bits};
}

std::string_view Cursor::next() {
  if (at->text.empty()) fail("the text ends too soon");
  return at++->text;
}

bool Cursor::accept(std::string_view text) {
  if (peek() != text) return false;
  ++at;
  return true;
}

void Cursor::expect(std::string_view text) {
  if (!accept(text))
    fail("expected '" + std::string(text) + "', got '" + std::string(peek()) + "'");
}

bool Cursor::at_number() const { return peek() == "-" || (!peek().empty() && is_digit(peek()[0])); }

Word Cursor::number() {
  if (accept("-")) return -number();
  std::string_view text = next();
  int base = 10;
  if (text.size() > 2 && text[0] == '0' && !is_digit(text[1])) {
    base = text[1] == 'b' ? 2 : 16;
    text.remove_prefix(2);
  } else if (text[0] == '0') {
    base = 8;
  }
  if (text.back() == 'U') text.remove_suffix(1);
  Word value = 0;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, value, base).ptr != end) {
    fail("unknown number '" + std::string(text) + "'");
  }
  return value;
}

void Cursor::skip_past(std::string_view text) {
  while (next() != text) continue;
}

void Cursor::skip_line() {
  for (const int line = at->line; at->line == line;) ++at;
}

void Cursor::skip_braces() {
  expect("{");
  for (int depth = 1; depth > 0;) {
    const std::string_view text = next();
    depth += (text == "{") - (text == "}");
  }
}

void Cursor::fail(const std::string& cause) const {
  throw Failure{INVALID_PTX, "PTX line " + std::to_string(at->line) + ": " + cause};
}

Declaration parse_declaration(Cursor& cursor) {
  Declaration declared;
  while ((declared.name = cursor.next())[0] == '.') {
    if (declared.name == ".align") {
      // After the type, an alignment describes what a pointer points to.
      const Word alignment = cursor.number();
      if (!declared.element_size) declared.alignment = alignment;
    } else if (const auto type = parse_type(declared.name.substr(1))) {
      declared.element_size = type->bits / 8;
    } else if (declared.name != ".ptr" && declared.name != ".global") {
      cursor.fail("unknown attribute " + std::string(declared.name));
    }
  }
  declared.size = declared.element_size;
  declared.alignment = std::max(declared.alignment, declared.element_size);
  while (cursor.accept("[")) {
    declared.size *= cursor.at_number() ? cursor.number() : 0;
    cursor.expect("]");
  }
  return declared;
}

}  // namespace standin
