// The tokens and declarations of PTX.
#pragma once

#include <optional>

#include "program.h"

namespace standin {

struct Token {
  std::string_view text;
  int line;
};

// Ends with an empty token.
std::vector<Token> tokenize(std::string_view ptx);

struct Type {
  char kind;  // b, u, s, f or p
  int bits;
};

std::optional<Type> parse_type(std::string_view name);

// A position among the tokens.
struct Cursor {
  const Token* at = nullptr;

  std::string_view peek() const { return at->text; }
  std::string_view next();
  bool accept(std::string_view text);
  void expect(std::string_view text);
  bool at_number() const;
  Word number();  // the bits, if it is floating
  void skip_past(std::string_view text);
  void skip_line();
  void skip_braces();
  [[noreturn]] void fail(const std::string& cause) const;
};

struct Declaration {
  std::string_view name;
  Word element_size = 0;
  Word size = 0;
  Word alignment = 1;
};

// Reads what follows the state space, up to any initializer.
Declaration parse_declaration(Cursor& cursor);

struct FunctionSource {
  std::vector<Declaration> parameters, results;
  Cursor body;
};

// What a module declares outside its functions.
struct Globals {
  std::map<std::string_view, Word> addresses;
  std::map<std::string_view, Declaration> shared;
  std::map<std::string_view, FunctionSource> functions;
};

void compile_kernel(Kernel& kernel, const FunctionSource& source, const Globals& globals);

}  // namespace standin
