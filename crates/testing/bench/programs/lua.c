/* Runs the Lua program in its argument. */
#include <lauxlib.h>
#include <lualib.h>

int main(int count, char **arguments) {
    lua_State *lua = luaL_newstate();
    luaL_openlibs(lua);
    return luaL_dostring(lua, arguments[1]);
}
