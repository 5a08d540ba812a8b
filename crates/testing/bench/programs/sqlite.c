/* Runs the SQL in its argument on a database in memory. */
#include <sqlite3.h>

int main(int count, char **arguments) {
    sqlite3 *database;
    return sqlite3_open(":memory:", &database) || sqlite3_exec(database, arguments[1], 0, 0, 0);
}
